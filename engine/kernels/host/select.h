// Exact top-k of an array of scores, in little more than one pass.
#pragma once

#include "engine/kernels/host/primitives.h"

typedef struct {
    const float *scores; // indexed by key
    int first, end;
    const uint32_t *skipped; // a bitmap of keys to leave out; may be NULL
} ScoreRange;

// Writes the best `keep` keys, or all if there are fewer, and returns how many. `scratch` holds end - first ranks.
int select_best(const Primitives *math, const ScoreRange *range, int keep, Rank *scratch, int32_t *keys);

// Primitives.collect as a plain loop.
int collect_plainly(const float *scores, int first, int end, float threshold, Rank *ranks);
