// How a method reads the files that its parameters name. The readers are handed in from above, so that methods link no
// file format.
#pragma once

#include <stdio.h>

#include "engine/base/tensor_set.h"

typedef struct {
    // Adds the tensors of one file. Errors name the file.
    Status (*open_tensors)(TensorSet *set, const char *path, Error *error);

    // Writes `mass` [heads]: each head's dense mass on the needles in one layer of a workload, over its last queries.
    Status (*needle_mass)(const char *source, int layer, int heads, float *mass, Error *error);
} FileReaders;

// "layers.N.NAME", or else plain NAME, which serves every layer. NULL if there is neither.
static inline const Tensor *find_layer_tensor(const TensorSet *set, int layer, const char *name) {
    char prefixed[64];
    snprintf(prefixed, sizeof prefixed, "layers.%d.%s", layer, name);
    const Tensor *tensor = tensor_set_find(set, prefixed);
    return tensor ? tensor : tensor_set_find(set, name);
}
