// The scan of binary codes as the BinaryPC paper does it, with population counts.
//
// A key's score is the product of its code h, of +1 and -1, with the quantised query p. The magnitudes |p_i| have seven
// bits, and plane j holds bit j of each. With `agreeing` for the bits at which h and p have the same sign,
//
//     sum_i h_i p_i = 2 sum_j 2^j popcount(plane_j & agreeing) - sum_i |p_i|.
//
// The scan is inlined into each table of primitives, so that it uses the popcount instruction where there is one.
#pragma once

#include "engine/base/numbers.h"
#include "engine/kernels/host/primitives.h"

static inline uint64_t gather_word(const uint8_t *code, int bytes) {
    uint64_t word = 0;
#pragma GCC unroll 8
    for (int byte = 0; byte < 8; byte++)
        if (byte < bytes) word |= (uint64_t)code[byte * CODE_BLOCK] << 8 * byte;
    return word;
}

__attribute__((always_inline)) static inline void scan_by_planes(const ScanQueries *queries, const uint8_t *blocks,
                                                                 int count, float *scores) {
    for (int key = 0; key < count * CODE_BLOCK; key++) {
        const uint8_t *code = blocks + (size_t)(key / CODE_BLOCK) * queries->bytes * CODE_BLOCK + key % CODE_BLOCK;
        uint64_t words[MOST_BITS / 64];
        for (int word = 0; word * 8 < queries->bytes; word++)
            words[word] = gather_word(code + word * 8 * CODE_BLOCK, queries->bytes - 8 * word);
        int combined = queries->summed ? 0 : INT32_MIN;
        for (int i = 0; i < queries->count; i++) {
            const ScanQuery *query = &queries->queries[i];
            int sum = 0;
            for (int word = 0; word * 8 < queries->bytes; word++) {
                const uint64_t agreeing = ~(words[word] ^ query->signs[word]);
#pragma GCC unroll 7
                for (int plane = 0; plane < MAGNITUDE_PLANES; plane++)
                    sum += __builtin_popcountll(query->planes[word][plane] & agreeing) << plane;
            }
            const int score = 2 * sum - query->total + query->offset;
            combined = queries->summed ? combined + score : MAX(combined, score);
        }
        scores[key] = (float)combined;
    }
}
