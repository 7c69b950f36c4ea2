// Indexer inputs for the kernel tests, and the checks that every screening must pass.
#pragma once

#include "tests/backends/harness.h"

// Host values, which a test may change before it places them. They start as zeros, scales of 1 and causal rows.
typedef struct {
    DType type;
    int rows, heads, dim, keys, top_k;
    float *q, *k, *weights, *k_scale;
    int32_t *ks, *ke;
    bool decode;
} IndexerRows;

// Starts a case, named after `what` and the shape, and allocates the arrays of `shape`.
IndexerRows start_rows(const char *what, IndexerRows shape);

// Keys around a mean direction with a falling spectrum, and related queries of which `positive` heads weigh above zero:
// data on which a bound rejects most keys.
void fill_structured(const IndexerRows *rows, int positive);

// Independent values from `draw`, and weights of both signs.
void fill_independent(const IndexerRows *rows, float *(*draw)(size_t));

IndexerChunk place_rows(Backend *backend, const IndexerRows *rows);

// Selections, on the host. `report` may be NULL.
int32_t *select_fully(Backend *backend, const IndexerChunk *chunk);
int32_t *select_screening(const IndexerChunk *chunk, const Screening *screening, ScreenReport *report);

// The main case: a sampled threshold, 14 of 32 or 30 of 64 heads, and the paper's certificate.
Screening usual_screening(const IndexerChunk *chunk);

// The `number`-th variation of that one, which it also names. False past the last.
bool vary_screening(const IndexerChunk *chunk, int number, Screening *screening);

// How many visible pairs of the first `rows` rows have a bound below their score.
int64_t count_low_bounds(const IndexerChunk *chunk, const Screening *screening, int rows);

// Fails unless every variation selects `expected`, or with NULL what select_full does, and has no low bound.
void assert_screenings_exact(const IndexerChunk *chunk, int32_t *expected);
