// The tensors of --save, gathered layer by layer and written at the end of the run.
#pragma once

#include "engine/base/tensor.h"

// It starts zeroed.
typedef struct {
    int count, capacity;
    Tensor *tensors;
    int layer; // for the names' prefix; negative for none
    Arena arena;
} Saved;

// Adds a tensor [batch, shape...], without the batch axis if that is 1. The data must lie in saved->arena, since the
// cache may drop a layer's stages before the run ends.
Status saved_add(Saved *saved, const char *name, Element element, const void *data, int batch, int rank,
                 const int64_t *shape, Error *error);
