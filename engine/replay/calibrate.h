// Offline calibration: one basis for each layer and KV head, fitted on keys from several workloads.
#pragma once

#include "engine/kernels/backend.h"
#include "engine/workloads/workload.h"

typedef struct {
    Workload *const *workloads;
    int count;
    const char *layers; // a value of --layer; "all" is those of the first workload
    int bits, seed;
    bool refined;
    int sample; // most keys of each KV head, drawn evenly from every workload and request
} Calibration;

// Writes a file for --basis, and says how many layers it holds.
Status calibrate_basis(Backend *backend, const Calibration *calibration, const char *path, int *layers, Error *error);
