#include "engine/replay/saved.h"

#include <string.h>

Status saved_add(Saved *saved, const char *name, Element element, const void *data, int batch, int rank,
                 const int64_t *shape, Error *error) {
    if (saved->count == saved->capacity) {
        saved->capacity = 2 * saved->capacity + 8;
        Tensor *tensors = ARENA_NEW(&saved->arena, Tensor, saved->capacity);
        TRY(arena_check(&saved->arena, error));
        if (saved->count > 0) memcpy(tensors, saved->tensors, saved->count * sizeof *tensors);
        saved->tensors = tensors;
    }
    if (saved->layer >= 0) name = arena_print(&saved->arena, "layers.%d.%s", saved->layer, name);
    TRY(arena_check(&saved->arena, error));
    int64_t axes[MOST_AXES] = {batch};
    memcpy(axes + (batch > 1), shape, rank * sizeof *shape);
    saved->tensors[saved->count++] = tensor_wrap(name, element, data, rank + (batch > 1), axes);
    return STATUS_OK;
}
