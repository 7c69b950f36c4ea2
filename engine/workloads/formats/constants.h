// The numbers that go with the tensors, such as the scale. A file gives them in its metadata or as tensors of one
// element, since NumPy and PyTorch files have no metadata.
#pragma once

#include "engine/workloads/formats/roles.h"

// The native name of the constant that the last part of a dotted name spells, in any letter case; NULL for none.
const char *constant_named(const char *name);

// Sets, under their native names, the constants whose names are `prefix` and one more part. Refuses those that cannot
// be read or that disagree. A tensor with a role in `layer` is no constant, whatever its name.
Status constants_read(const TensorSet *set, const LayerTensors *layer, const char *prefix, Settings *constants,
                      Error *error);

// Keeps a piece of metadata. Files carry all sorts, so what has no bearing on the reading is dropped if it is long or
// room runs short.
Status tensor_set_note(TensorSet *set, const char *name, const char *value, Error *error);
