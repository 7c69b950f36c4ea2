// Needle retention. A needle's retention is the share of its tokens that were chosen, with each head and step weighted
// by its dense attention on that needle. The result is the mean over the needles, weighted by their lengths.
#pragma once

#include "engine/replay/prepared.h"

typedef struct {
    double *weights, *kept; // [needles]
} NeedleTally;

// The caller checks the arena.
NeedleTally needle_tally_allocate(const Replay *replay, Arena *arena);

// `dense_log_sums` are the step's [heads].
void needle_tally_add(const NeedleTally *tally, const Replay *replay, int step, const Outcome *outcome,
                      const float *dense_log_sums);

// NaN if no step sees a needle.
double needle_tally_recall(const NeedleTally *tally, const Replay *replay);
