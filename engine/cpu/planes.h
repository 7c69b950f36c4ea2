// The paper's scan: sum_i h_i p_i = 2 sum_j 2^j popcount(plane_j & agreeing) - sum_i |p_i|, over seven bit planes of
// |p|. It is inlined into each table of primitives, so that it gets the popcount instruction wherever there is one.
#pragma once

#include "engine/host/primitives.h"
#include "engine/lists.h"

__attribute__((always_inline)) static inline void scan_by_planes(const ScanQueries *queries, const uint8_t *blocks,
                                                                 int count, float *scores) {
    for (int key = 0; key < count * CODE_BLOCK; key++) {
        const uint8_t *code = blocks + (size_t)(key / CODE_BLOCK) * queries->bytes * CODE_BLOCK + key % CODE_BLOCK;
        uint64_t words[MOST_BITS / 64] = {0};
        for (int byte = 0; byte < queries->bytes; byte++)
            words[byte / 8] |= (uint64_t)code[byte * CODE_BLOCK] << byte % 8 * 8;
        float combined = 0;
        for (int i = 0; i < queries->count; i++) {
            const ScanQuery *query = &queries->queries[i];
            int sum = 0;
            for (int word = 0; word * 8 < queries->bytes; word++) {
                const uint64_t agreeing = ~(words[word] ^ query->signs[word]);
#pragma GCC unroll 7
                for (int plane = 0; plane < MAGNITUDE_PLANES; plane++)
                    sum += __builtin_popcountll(query->planes[word][plane] & agreeing) << plane;
            }
            combined =
                combine_score(queries->summed ? GROUP_SUM : GROUP_MAX, i, combined, (float)(2 * sum - query->total));
        }
        scores[key] = combined;
    }
}
