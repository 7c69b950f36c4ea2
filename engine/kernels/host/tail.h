// The parts of tail_step that both host back ends share. engine/kernels/tail.h describes the step.
#pragma once

#include "engine/kernels/backend.h"

// The visible keys [first, end) that are not forced, and how many of them the step chooses.
typedef struct {
    int first, end;
    int budget;
} FreeKeys;

FreeKeys find_free_keys(const TailIndex *index, const Decode *decode, int sequence);

// Writes the visible keys that are not free, and returns how many.
int list_forced_keys(const Decode *decode, const FreeKeys *free, int32_t *indices);

// The key at a place of the sample, which has TAIL_SITE_KEYS places for each site. -1 if there is no free key there.
static inline int sampled_key(const FreeKeys *free, TailSample sample, int place) {
    const int site = place / TAIL_SITE_KEYS;
    if (site >= sample.sites) return -1;
    const int key = tail_quad(sample, site) * TAIL_SITE_KEYS + place % TAIL_SITE_KEYS;
    return key >= free->first && key < free->end ? key : -1;
}

// The score from which a key counts in full. `scores` is indexed by key, and there is at least one free key.
int tail_threshold(const FreeKeys *free, const float *scores, int bits);

// Each head's extra term of the softmax.
typedef struct {
    float *log_masses; // [heads]: ln Z, which is minus infinity if there is no tail
    float *values;     // [heads, value_dim]
} TailTerms;

// Encodes the new keys, stores the queries, and points `terms` at scratch memory for the caller to fill.
Status tail_step_begin(Backend *, const KvCache *, const TailIndex *, const Decode *, TailTerms *terms, Error *);

// Attends to the listed keys and merges the terms in.
Status tail_step_finish(Backend *, const KvCache *, const Decode *, const TailTerms *terms, Error *);
