// Zip archives: NumPy's .npz and PyTorch's .pt. An entry is unpacked only when its tensor is read.
#pragma once

#include "engine/base/tensor_set.h"

Status archive_read(TensorSet *set, const char *path, Error *error);
