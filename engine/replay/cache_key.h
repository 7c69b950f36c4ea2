// A stage's key in the cache is a hash of all that it depends on. Each function folds more into a key; start from 0.
#pragma once

#include "engine/methods/method.h"

uint64_t key_with_text(uint64_t key, const char *text);
uint64_t key_with_number(uint64_t key, int64_t number);

// The inode, size and times of a file, or of each tensor file in a folder. `path` may be NULL or name nothing.
uint64_t key_with_file(uint64_t key, const char *path);

// The method's name, its settings up to a stage, and the files that those name.
uint64_t key_with_method(uint64_t key, const Method *method, const Settings *settings, Stage last);

// How the run is timed.
uint64_t key_with_timing(uint64_t key, const Settings *settings);
