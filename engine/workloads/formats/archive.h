// Zip archives: NumPy's .npz and PyTorch's .pt. An entry is unpacked only when its tensor is read.
#pragma once

#include "engine/base/tensor_set.h"

// `file` comes from open_file_add.
Status archive_read(TensorSet *set, const Storage *file, Error *error);
