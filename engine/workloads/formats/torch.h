// Finds the tensors in what torch.save pickled. A tensor's name is its way through dictionaries, lists and tuples, such
// as "layers.3.q". An object of any other class is never made, but its attributes are followed like a dictionary.
#pragma once

#include "engine/base/tensor_set.h"

typedef struct {
    Status (*find)(void *context, const char *key, Storage *storage, Error *error);
    void *context;
    bool big_endian;
} TorchStorages;

Status torch_read(TensorSet *set, const uint8_t *pickle, size_t size, const TorchStorages *storages, Error *error);
