// NumPy's format: a magic string, a header that is a Python dictionary literal, then the elements.
#pragma once

#include "engine/base/tensor_set.h"

#define NPY_MAGIC "\x93NUMPY"

// Adds the one array of a file or of an archive's entry.
Status npy_read(TensorSet *set, const char *name, const Storage *file, Error *error);
