// Accounts for all that a workload's files hold: whatever has no part in any layer is named.
#pragma once

#include "engine/base/limits.h"
#include "engine/workloads/formats/constants.h"

// Lists, in the set's arena, the tensors, constants, metadata and files that were not used. Call it once every layer's
// constants have been read.
Status unused_list(TensorSet *set, Kind kind, const LayerTensors *layers, int layer_count, const Constants *constants,
                   TextList *unused, Error *error);
