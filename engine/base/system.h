// What Linux says about the machine and this process.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "engine/base/error.h"

// The text after "NAME...: " on a line of a file such as /proc/cpuinfo.
bool system_field(const char *path, const char *name, char *value, size_t size);

// The bytes that this process could hold in all: what it holds and what the machine has free, within the limit of its
// container or Slurm job. /proc and /sys are looked for under `root`, which is "" outside tests.
size_t system_memory(const char *root);

// Refuses `what`, such as "layer 3", if it needs more than that.
Status system_check_memory(const char *what, double bytes, Error *error);
