// The cpu back end's kernels. Work is cut into parts of fixed size, so no result depends on the number of threads.
#pragma once

#include "engine/base/limits.h"
#include "engine/base/numbers.h"
#include "engine/kernels/host/host.h"
#include "engine/kernels/lists.h"

extern const Primitives PORTABLE_PRIMITIVES;

// NULL if this processor lacks AVX2, FMA or F16C.
const Primitives *avx2_primitives(void);

enum { TILE_ROWS = 16, TILE_FLOATS = 8 * MOST_DIM };

// How many rows of `dim` elements fit into one tile.
static inline int tile_rows(int dim) {
    return MIN(TILE_ROWS, TILE_FLOATS / dim);
}

static inline size_t code_blocks(int capacity) {
    return CEIL_DIV((size_t)capacity, CODE_BLOCK);
}

// Codes are [sequences, blocks, bytes, CODE_BLOCK], so a key's next byte lies CODE_BLOCK further on.
static inline uint8_t *first_code_byte(const BinaryIndex *index, int sequence, int key) {
    const size_t block = sequence * code_blocks(index->capacity) + (size_t)key / CODE_BLOCK;
    return (uint8_t *)index->codes + block * CEIL_DIV(index->bits, 8) * CODE_BLOCK + (size_t)key % CODE_BLOCK;
}

// Widens keys [start, start + count) of a range.
static inline void widen_keys(const Primitives *math, const KeyRange *keys, int sequence, int start, int count,
                              float *to) {
    math->widen(keys->type, keys->rows, ((size_t)sequence * keys->pitch + start) * keys->dim, (size_t)count * keys->dim,
                to);
}

// Widens `count` keys of a sequence, or their values: those in `keys`, or from `first` on if it is NULL. `listed` more
// keys follow in the list, and are fetched ahead.
void widen_rows(const Primitives *math, const KvCache *cache, bool values, int sequence, const int32_t *keys, int first,
                int count, int listed, float *tile);

// Combines `products` [heads, pitch] of a list's heads from its `first_head`-th into `scores` [count].
void combine_products(GroupRule rule, int first_head, int heads, const float *products, int pitch, int count,
                      float *scores);

// Writes the squared errors of the codes of at most tile_rows() keys, from `first` on. `rows` holds those keys, and is
// overwritten.
void measure_errors(const Primitives *math, const BinaryIndex *index, int sequence, int first, int count, float *rows);

// Prepares the scan's query from one head's quantised weights [bits], with an offset of 0.
void prepare_scan_query(const float *weights, int bits, ScanKernel kernel, ScanQuery *query);

// Writes `scores` [lists, code_blocks(capacity) * CODE_BLOCK] from the `queries` of all heads.
void scan_visible_codes(Backend *, const KvCache *, const BinaryIndex *, const Decode *, ScanKernel,
                        const ScanQuery *queries, float *scores);

Status cpu_attend_dense(Backend *, const KvCache *, const Decode *, Error *);
Status cpu_attend_listed(Backend *, const KvCache *, const Decode *, const float *bias, Error *);
Status cpu_score_keys(Backend *, const KvCache *, const Decode *, float *scores, Error *);
Status cpu_rerank(Backend *, const KvCache *, const Decode *, const int32_t *candidates, int count, Error *);
Status cpu_select_top(Backend *, const KvCache *, const Decode *, const float *scores, Error *);

// The same for scores whose lists lie `pitch` apart.
Status cpu_select_pitched(Backend *, const KvCache *, const Decode *, const float *scores, size_t pitch, Error *);

Status cpu_transform_keys(Backend *, const KeyRange *, const float *center, const float *matrix, float *to, Error *);
Status cpu_key_moments(Backend *, const KeyRange *, const BinaryIndex *, const KeyMoments *, Error *);
Status cpu_multiply(Backend *, const Product *, Error *);
Status cpu_code_signs(Backend *, const BinaryIndex *, const Matrix *to, Error *);
size_t cpu_code_bytes(int sequences, int capacity, int bits);
Status cpu_write_codes(Backend *, const BinaryIndex *, const uint8_t *host, Error *);
Status cpu_read_codes(Backend *, const BinaryIndex *, uint8_t *host, Error *);
Status cpu_binary_fit(Backend *, const KeyRange *, const BinaryIndex *, const float *directions, int refinements,
                      Error *);
Status cpu_binary_encode(Backend *, const KeyRange *, const BinaryIndex *, bool keep_codes, int sweeps, Error *);
Status cpu_binary_step(Backend *, const KvCache *, const BinaryIndex *, const Decode *, ScanKernel, Error *);
Status cpu_tail_step(Backend *, const KvCache *, const TailIndex *, const Decode *, Error *);

Status cpu_page_bounds(Backend *, const KvCache *, const PageIndex *, int first, int end, Error *);
Status cpu_page_step(Backend *, const KvCache *, const PageIndex *, const Decode *, Error *);
