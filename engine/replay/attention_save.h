// Gathers an attention layer's steps into the tensors of --save.
#pragma once

#include "engine/replay/prepared.h"

typedef struct {
    const Prepared *prepared;
    const Outcome *outcome; // where each step arrives
    int width;
    int32_t *indices; // [lists, steps, width]
    float *output;    // [heads, steps, value_dim]
} StepRecord;

Status record_start(const Prepared *prepared, const Outcome *outcome, StepRecord *record, Error *error);
void record_step(const StepRecord *record, int step);

// Adds the tensors, and the method's own, to the run's.
Status record_finish(const StepRecord *record, Error *error);
