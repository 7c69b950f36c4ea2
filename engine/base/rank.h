// The one order of keys: a higher score first, then a lower index, and -0 equals +0. A rank packs both into an integer
// that is larger for the better key.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

typedef uint64_t Rank;

// A NaN, which only an overflow can make of finite inputs, ranks first.
static inline Rank rank_of(float score, int32_t key) {
    uint32_t bits;
    score += 0.0F;
    memcpy(&bits, &score, sizeof bits);
    bits = isnan(score) ? UINT32_MAX : bits ^ (bits >> 31 ? UINT32_MAX : 1U << 31);
    return (Rank)bits << 32 | ~(uint32_t)key;
}

static inline int32_t rank_key(Rank rank) {
    return (int32_t) ~(uint32_t)rank;
}

static inline float rank_score(Rank rank) {
    uint32_t bits = (uint32_t)(rank >> 32);
    float score;
    bits ^= bits >> 31 ? 1U << 31 : UINT32_MAX;
    memcpy(&score, &bits, sizeof score);
    return score;
}

// Best first.
void ranks_sort(Rank *ranks, int count);

// Moves the best `keep` of distinct ranks to the front, the worst of them last, in linear time.
void ranks_keep_best(Rank *ranks, int count, int keep);

// Sorts a list of keys in ascending order, with each -1 at the end. Returns how many keys it holds.
int keys_sort(int32_t *keys, int count);
