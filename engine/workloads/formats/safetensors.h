// The native format: eight bytes of header length, a JSON header, then the tensors' bytes.
#pragma once

#include "engine/base/tensor_set.h"

// Adds the tensors of a file, whose storage must outlive the set. For a path, see tensor_set_add_file.
Status safetensors_read(TensorSet *set, const Storage *file, Error *error);

// Writes tensors made with TENSOR, under a temporary name that becomes `path` once all is on the disk. `metadata` may
// be NULL.
Status safetensors_write(const char *path, const Tensor *tensors, int count, const Settings *metadata, Error *error);
