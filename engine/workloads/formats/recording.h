// A workload that comes from a file, a folder or a built-in sample.
#pragma once

#include "engine/workloads/formats/constants.h"
#include "engine/workloads/formats/reading.h"

typedef struct Recording {
    TensorSet set;
    int layer_count;
    LayerTensors *layers;
    Constants constants;
    Settings values; // of the constants that hold for the whole file, by their native names
    TextList unused; // all that the files hold and no layer uses
    Kind kind;
    Layout layout;
    const char *layout_origin; // "--layout", "the metadata" or "the shapes"
} Recording;

extern const Param RECORDING_PARAMS[];

// The value of --tensors, or NULL if it leaves the names to the usual rules.
const char *recording_named_tensors(const Settings *settings);

// Reads names and shapes, and checks those of every layer. Close it even if this fails.
Status recording_open(Recording *recording, const Settings *settings, Error *error);
Status recording_load(const Recording *recording, int place, Layer *layer, Error *error);
double recording_layer_bytes(const Recording *recording); // of the largest, as the file holds it
void recording_close(Recording *recording);
