// Opens a file of tensors, whichever container it is.
#pragma once

#include "engine/base/tensor_set.h"

// Adds the tensors of one file, whose format is told by its contents. Errors name the file.
Status tensor_set_add_file(TensorSet *set, const char *path, Error *error);

// Whether the name is that of the JSON index of a sharded checkpoint, which stands for all its shards.
bool container_is_index(const char *name);
