// The inner loops of the host back ends. Each runs on the calling thread and works on a tile that fits in a cache.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "engine/base/rank.h"
#include "engine/kernels/attention.h"

enum { HEAD_LANES = 16, CODE_BLOCK = 32, MAGNITUDE_PLANES = 7 };

// A weighted sum of rectified products: the sum over rows of weight * max(row . key, floor). With floors of 0 it is
// an indexer's score; a floor of minus infinity makes a row linear.
typedef struct {
    int count, dim;
    float *rows;             // [ceil(count / HEAD_LANES), dim, HEAD_LANES]; unused lanes are zero
    float *weights, *floors; // [count], rounded up to HEAD_LANES
} HeadSet;

static inline size_t head_set_place(const HeadSet *set, int row, int channel) {
    return ((size_t)(row / HEAD_LANES) * set->dim + channel) * HEAD_LANES + row % HEAD_LANES;
}

// For each value of four bits of a code, the sum of |p| over those whose sign agrees with p's, as 32 * high + low.
typedef struct {
    uint8_t low[16], high[16];
} NibbleTable;

// A quantised projection p, in both forms. A key scores twice the sum of |p| over its agreeing bits, less `total`,
// plus `offset`.
typedef struct {
    int total;  // the sum of |p|
    int offset; // from -127 * bits to 0; it is 0 in all queries of a sum, and in at least one query of a maximum
    NibbleTable tables[MOST_BITS / 4];
    uint64_t signs[MOST_BITS / 64], planes[MOST_BITS / 64][MAGNITUDE_PLANES];
} ScanQuery;

typedef struct {
    int count, bytes;
    bool summed; // a key takes the sum of its scores, or else the largest
    const ScanQuery *queries;
} ScanQueries;

// The reference back end fills only the first three entries, which are all that the indexer's screening needs.
typedef struct {
    // As dtype_to_float, for finite values.
    void (*widen)(DType type, const void *from, size_t first, size_t count, float *to);

    // sums[i] = the set's value for row places[i] of `keys` [.., dim]. A key's sum does not depend on the other keys.
    void (*score_heads)(const HeadSet *set, const float *keys, const int32_t *places, int count, float *sums);

    // Writes the ranks of the keys in [first, end) whose score is not below the threshold. Returns how many.
    int (*collect)(const float *scores, int first, int end, float threshold, Rank *ranks);

    // products[i * pitch + j] = a_i . b_j, for the rows of a [a_count, dim] and b [b_count, dim].
    void (*multiply)(const float *a, int a_count, const float *b, int b_count, int dim, float *products, int pitch);

    // sums_i += the sum over j of weights[i * pitch + j] * rows_j, for sums [sum_count, dim] and rows [count, dim].
    void (*accumulate)(const float *weights, int pitch, const float *rows, int count, int dim, float *sums,
                       int sum_count);

    // Replaces each x, none of which is above `top`, by exp(x - top) and returns their sum.
    float (*exponentiate)(float *values, int count, float top);

    // Both write the scores of `count` blocks of codes. A block is [bytes, CODE_BLOCK]: one byte after another of
    // CODE_BLOCK keys.
    void (*scan_tables)(const ScanQueries *queries, const uint8_t *blocks, int count, float *scores);
    void (*scan_planes)(const ScanQueries *queries, const uint8_t *blocks, int count, float *scores);
} Primitives;
