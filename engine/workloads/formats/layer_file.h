// A layer in the standard form as the tensors of a native file.
#pragma once

#include "engine/base/settings.h"
#include "engine/workloads/workload.h"

// A hash of all that a run can see of the layer.
uint64_t layer_hash(const Layer *layer);

// Writes a file that loads as the same layer. `notes` join its metadata.
Status layer_write(const Layer *layer, const Settings *notes, const char *path, Error *error);
