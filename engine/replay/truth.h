// What attention methods are scored against. Both are worked out by the back end's kernels and cached with the replay.
#pragma once

#include "engine/replay/prepared.h"

// Host, for every step.
typedef struct {
    float *output;   // [steps, heads, value_dim]
    float *log_sums; // [steps, heads]
} DenseTruth;

typedef struct {
    int width;        // the longest budget
    int32_t *indices; // [steps, lists, width], numbered as the workload does it, then -1
    float *log_sums;  // [steps, heads]
} ExactTruth;

Status find_dense_truth(const Prepared *prepared, const DenseTruth **truth, Error *error);

// Exact top-k under the plan's rule, with the budgets that it asked for and no forced keys. NULL if it asked for none.
Status find_exact_truth(const Prepared *prepared, const ExactTruth **truth, Error *error);
