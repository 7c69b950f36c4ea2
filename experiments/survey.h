// What a layer is like, before any method touches it.
#pragma once

#include "engine/workloads/workload.h"

typedef struct {
    double keys_for_most_mass; // the fewest keys that hold 95% of a query's attention, on average
    double output_error;       // relative L2 distance of the file's `output` from dense attention; NaN without one
} Survey;

// Over all heads and the last 64 queries, or fewer of them in a very large layer.
Status survey_attention(const AttentionLayer *layer, Survey *survey, Error *error);

// In a row, on average.
double survey_positive_heads(const IndexerLayer *layer);
