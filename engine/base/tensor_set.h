// All the tensors of a file or folder. Opening reads names and shapes only; elements are read when they are asked for.
#pragma once

#include "engine/base/settings.h"
#include "engine/base/tensor.h"
#include "engine/base/text_list.h"

enum { MOST_TENSORS = 1 << 18 };

// A zeroed one is empty.
typedef struct {
    int count, capacity;
    Tensor *tensors;
    Settings metadata;
    const char *format; // such as "safetensors"
    TextList unread;    // files beside those that were read, each with the reason
    struct OpenFile *files;
    struct Holding *holdings;
    Arena arena;
} TensorSet;

#define SCOPED_TENSOR_SET(name) SCOPED(tensor_set_close) TensorSet name = {0}

// NULL if there is no tensor of exactly that name.
const Tensor *tensor_set_find(const TensorSet *set, const char *name);
void tensor_set_close(TensorSet *set);

// For the readers of containers.

// Checks the tensor and adds it, with a copy of its name.
Status tensor_set_add(TensorSet *set, const Tensor *tensor, Error *error);

// Has `release` called when the set closes, or at once if this fails.
Status tensor_set_hold(TensorSet *set, void (*release)(void *, size_t), void *resource, size_t size, Error *error);
