// The rules of attention.h for host code: whose list is whose, how scores combine and what a logit is.
#pragma once

#include <math.h>

#include "engine/base/bitmap.h"
#include "engine/kernels/attention.h"

typedef struct {
    int sequence;
    int first_head; // among all sequences' heads
    int heads;
} ListOwner;

static inline ListOwner list_owner(const KvCache *cache, GroupRule rule, int list) {
    if (rule == GROUP_HEAD) return (ListOwner){.sequence = list / cache->group, .first_head = list, .heads = 1};
    return (ListOwner){.sequence = list, .first_head = list * cache->group, .heads = cache->group};
}

// Adds the score of the list's `head`-th head to what the earlier ones gave.
static inline float combine_score(GroupRule rule, int head, float so_far, float score) {
    return head == 0 ? score : rule == GROUP_SUM ? so_far + score : so_far > score ? so_far : score;
}

// `decode->protect` must be in host memory.
static inline bool key_is_forced(const KvCache *cache, const Decode *decode, int sequence, int key) {
    return key - decode->first < decode->sink || decode->end - key <= decode->recent ||
           (decode->protect && bitmap_has(decode->protect + sequence * bitmap_words(cache->capacity), key));
}

// Where a key's row starts in the cache, in elements.
static inline size_t row_place(const KvCache *cache, int sequence, int key) {
    return ((size_t)sequence * cache->capacity + key) * cache->dim;
}

static inline double logit_of(float scale, float softcap, double product) {
    return softcap > 0 ? softcap * tanh(scale * product / softcap) : scale * product;
}
