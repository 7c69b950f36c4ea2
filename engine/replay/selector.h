// Runs a method, or full scoring, on an indexer's batch.
#pragma once

#include "engine/replay/batch.h"

// A method, or a baseline, ready to run on the batch.
typedef struct {
    const LayerRun *run;
    const Batch *batch;
    CacheEntry *batch_entry;
    int top_k;
    const Screening *screening; // NULL for full scoring
} Selector;

// Runs one chunk. `previous` is the last step's selection, or NULL, and `report` may be NULL.
Status selector_run(const Selector *selector, const IndexerChunk *chunk, const int32_t *previous, int32_t *ids,
                    ScreenReport *report, Error *error);

// In decode, selects in full for the step before `step` into `ids` and points `previous` at it; else sets NULL.
Status selector_prime(const Selector *selector, int step, int32_t *ids, const int32_t **previous, Error *error);

// The prefill chunk or the last decode step, untuned.
IndexerJob selector_last_job(const Selector *selector);

static inline bool selector_screens(const Selector *selector) {
    return selector->screening && selector->screening->threshold != THRESHOLD_NONE;
}
