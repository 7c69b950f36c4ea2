// An attention mask, in any of the forms that frameworks use, as which keys each query may see.
#pragma once

#include "engine/base/tensor.h"

// {0} hides nothing.
typedef struct {
    const char *name;
    int batch, rows, keys; // the first two are 1 where the mask is the same for all requests, or for all queries
    const bool *shown;     // [batch, rows, keys]
} Mask;

// Takes [keys], [batch, keys], [queries, keys], [batch, queries, keys] and [batch, heads, queries, keys], of booleans,
// of 0 and 1, or of 0 and minus infinity. Refuses a bias, and a mask that differs between heads.
Status mask_read(const Tensor *tensor, int batch, int queries, int keys, Arena *arena, Mask *mask, Error *error);

static inline bool mask_shows(const Mask *mask, int request, int query, int key) {
    if (!mask->shown) return true;
    const size_t row = (size_t)(mask->batch > 1 ? request : 0) * mask->rows + (mask->rows > 1 ? query : 0);
    return mask->shown[row * mask->keys + key];
}

// "the mask 'NAME' CAUSE", and how to do without it.
static inline Status mask_refuse(const char *name, const char *cause, Error *error) {
    return FAIL(error, STATUS_BAD_INPUT, "the mask '%s' %s; --tensors mask=none leaves it out", name, cause);
}
