// The version of a native workload file. Version 2 holds what a reader of version 1 would pass over or misread: sink
// logits, padding, or values of another dimension. Any other file is of version 1, and says nothing.
#pragma once

#include "engine/workloads/workload.h"

#define WORKLOAD_FORMAT "keysieve-workload"

// Marks the metadata of a layer that needs version 2.
Status workload_version_write(const AttentionLayer *layer, Settings *metadata, Error *error);

// Refuses a newer version, and removes the mark that is there for older readers.
Status workload_version_read(Settings *metadata, Error *error);
