// The numbers that go with the tensors, such as the scale. A file gives them in its metadata or as tensors of one
// element, since NumPy and PyTorch files have no metadata.
#pragma once

#include "engine/workloads/formats/roles.h"
#include "engine/workloads/formats/tensor_name.h"

#define ATTENTION_CONSTANTS "scale|softcap|window"

// The native name of the constant that a name spells, in any letter case: as its last part, as in "layers.7.window", or
// beside a layer's number, as in "layer_7_window" and "window_7". NULL for none.
const char *constant_named(const char *name);

typedef struct {
    const char *name, *native;
    const char *text;      // from the metadata, or NULL
    const Tensor *tensor;  // or NULL
    int layer;             // UNNUMBERED if it has none
    char owner[STEM_SIZE]; // the stem of the words before it
    bool is_used;
} Constant;

typedef struct {
    int count;
    Constant *items;
} Constants;

// Lists all that could be constants, in the set's arena. A tensor with a role is none, whatever its name.
Status constants_find(TensorSet *set, const LayerTensors *layers, int layer_count, Constants *constants, Error *error);

// Sets, under their native names, those of `wanted` ("scale|window") that hold for the whole file, or with a layer
// those that are its own. Refuses those that cannot be read or that disagree.
Status constants_read(const Constants *constants, const LayerTensors *layer, const char *wanted, Settings *values,
                      Error *error);

// Turns scales of q, k and v that the metadata gives into tensors of one element.
Status constants_add_scales(TensorSet *set, Error *error);

// Keeps a piece of metadata. Files carry all sorts, so what has no bearing on the reading loses its value if it is
// long, and is dropped if room runs short.
Status tensor_set_note(TensorSet *set, const char *name, const char *value, Error *error);
