// An indexer layer on a back end, as one prefill chunk or a series of decode steps.
#pragma once

#include "engine/replay/run.h"

typedef struct {
    const IndexerLayer *layer;
    int queries;               // evaluated, of each request
    int steps;                 // 1 in prefill, and `queries` in decode
    bool primed;               // in decode, step -1 exists: the query before the evaluated ones
    IndexerChunk placed, host; // step 0, without top_k
} Batch;

// A method, or a baseline, ready to run on the batch.
typedef struct {
    const LayerRun *run;
    const Batch *batch;
    CacheEntry *batch_entry;
    int top_k;
    const Screening *screening; // NULL for full scoring
} Selector;

// Finds or makes the batch, as the value of a cache entry.
Status batch_open(const LayerRun *run, CacheEntry **entry, Error *error);

// `first` is the batch's step 0, on either side.
IndexerChunk batch_chunk(const IndexerChunk *first, int step, int top_k);

// Runs one chunk. `previous` is the last step's selection, or NULL, and `report` may be NULL.
Status selector_run(const Selector *selector, const IndexerChunk *chunk, const int32_t *previous, int32_t *ids,
                    ScreenReport *report, Error *error);

// In decode, selects in full for the step before `step` into `ids` and points `previous` at it; else sets NULL.
Status selector_prime(const Selector *selector, int step, int32_t *ids, const int32_t **previous, Error *error);

// Bytes that a step must read: its queries, and each key that a row sees, once.
double batch_bytes_read(const Batch *batch, int step);

Status time_indexer(const Selector *selector, Result *result, Error *error);
