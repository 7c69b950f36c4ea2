// Tensors in a file that a method's parameter names.
#pragma once

#include <stdio.h>

#include "engine/base/tensor_set.h"

// "layers.N.NAME", or else plain NAME, which serves every layer. NULL if there is neither.
static inline const Tensor *find_layer_tensor(const TensorSet *set, int layer, const char *name) {
    char prefixed[64];
    snprintf(prefixed, sizeof prefixed, "layers.%d.%s", layer, name);
    const Tensor *tensor = tensor_set_find(set, prefixed);
    return tensor ? tensor : tensor_set_find(set, name);
}
