// An independent check of an indexer's selection. It uses none of the kernels that select.
#pragma once

#include "engine/replay/batch.h"

// The best keys of some rows, spread evenly and ending with the last. Host.
typedef struct {
    int count;
    int *rows;    // [count], ascending, counted over all steps
    int32_t *ids; // [count, top_k], padded with -1
} CheckedRows;

// Scores those rows by the definition, in plain loops on the host, and sorts them. Back ends round differently, and
// near the cut that decides between keys. So the back end's own score stands in wherever it lies within rounding of the
// plain one.
Status indexer_check_rows(Backend *backend, const Batch *batch, int top_k, Arena *arena, CheckedRows *checked,
                          Error *error);
