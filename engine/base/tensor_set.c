#include "engine/base/tensor_set.h"

#include <string.h>

#include "engine/base/numbers.h"

struct Holding {
    struct Holding *next;
    void (*release)(void *, size_t);
    void *resource;
    size_t size;
};

Status tensor_set_add(TensorSet *set, const Tensor *tensor, Error *error) {
    TRY(tensor_check(tensor, error));
    if (set->count == MOST_TENSORS) return FAIL(error, STATUS_BAD_INPUT, "there are over %d tensors", MOST_TENSORS);
    if (set->count == set->capacity) {
        const int capacity = MAX(16, 2 * set->capacity);
        Tensor *grown = ARENA_NEW(&set->arena, Tensor, capacity);
        TRY(arena_check(&set->arena, error));
        if (set->count) memcpy(grown, set->tensors, set->count * sizeof *grown);
        set->tensors = grown;
        set->capacity = capacity;
    }
    const char *name = arena_copy_text(&set->arena, tensor->name);
    TRY(arena_check(&set->arena, error));
    set->tensors[set->count] = *tensor;
    set->tensors[set->count++].name = name;
    return STATUS_OK;
}

Status tensor_set_hold(TensorSet *set, void (*release)(void *, size_t), void *resource, size_t size, Error *error) {
    struct Holding *holding = ARENA_NEW(&set->arena, struct Holding, 1);
    if (!holding) {
        release(resource, size);
        return arena_check(&set->arena, error);
    }
    *holding = (struct Holding){.next = set->holdings, .release = release, .resource = resource, .size = size};
    set->holdings = holding;
    return STATUS_OK;
}

const Tensor *tensor_set_find(const TensorSet *set, const char *name) {
    for (int i = 0; i < set->count; i++)
        if (strcmp(set->tensors[i].name, name) == 0) return &set->tensors[i];
    return NULL;
}

void tensor_set_close(TensorSet *set) {
    for (struct Holding *holding = set->holdings; holding; holding = holding->next)
        holding->release(holding->resource, holding->size);
    arena_free(&set->arena);
    memset(set, 0, sizeof *set);
}
