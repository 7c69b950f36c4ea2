// What attention methods are scored against. Both are worked out by the back end's kernels and cached with the replay.
#pragma once

#include "engine/replay/attention.h"

// Host, for every step.
typedef struct {
    float *output;   // [steps, heads, dim]
    float *log_sums; // [steps, heads]
} DenseTruth;

typedef struct {
    int32_t *indices; // [steps, lists, budget]
    float *log_sums;  // [steps, heads]
} ExactTruth;

Status find_dense_truth(const Prepared *prepared, const DenseTruth **truth, Error *error);

// Exact top-k under the plan's rule, with no forced keys.
Status find_exact_truth(const Prepared *prepared, int budget, const ExactTruth **truth, Error *error);
