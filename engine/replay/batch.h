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

// Finds or makes the batch, as the value of a cache entry.
Status batch_open(const LayerRun *run, CacheEntry **entry, Error *error);

// The chunk of a step. `first` is the batch's chunk for step 0, on the host or on the back end.
IndexerChunk batch_chunk(const IndexerChunk *first, int step, int top_k);

// Bytes that a step must read: its queries, and each key that a row sees, once.
double batch_bytes_read(const Batch *batch, int step);
