// Functions that apply the rules of attention.h in host code: which heads own a list of keys, how their scores combine,
// where a row lies, and how a product becomes a logit.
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

// Where a key's row starts in K or V, in elements. The page table must be in host memory.
static inline size_t row_place(const KvCache *cache, const Strides *strides, int sequence, int key) {
    int page = sequence / cache->kv_heads, token = cache->first_token + key;
    if (cache->page_table) {
        page = cache->page_table[(size_t)page * cache->table_stride + token / cache->page_keys];
        page = MAX(MIN(page, cache->pages - 1), 0);
        token %= cache->page_keys;
    }
    return (size_t)(page * strides->page + sequence % cache->kv_heads * strides->head + token * strides->token);
}

static inline size_t key_place(const KvCache *cache, int sequence, int key) {
    return row_place(cache, &cache->k_strides, sequence, key);
}

// Where the query of a head, counted over the whole batch, starts in `q`.
static inline size_t query_place(const KvCache *cache, const Decode *decode, int head) {
    const int heads = cache->kv_heads * cache->group;
    return (size_t)(head / heads * decode->q_stride) + (size_t)(head % heads) * cache->dim;
}

// The head's term of the softmax that has no value: minus infinity if there is none.
static inline float learned_sink_logit(const KvCache *cache, const Decode *decode, int head) {
    return decode->sink_logits ? decode->sink_logits[head % (cache->kv_heads * cache->group)] : -INFINITY;
}

// The same logit, or NaN if the sequence holds a key that is not finite (see Decode.taints).
static inline float sink_logit(const KvCache *cache, const Decode *decode, int head) {
    const float logit = learned_sink_logit(cache, decode, head);
    return decode->taints ? logit + decode->taints[head / cache->group] : logit;
}

// The step with the keys of Quest's last page among its recent ones.
static inline Decode with_last_page(const Decode *decode, int page_keys) {
    Decode forced = *decode;
    forced.recent = MIN(MAX(decode->recent, (decode->end - 1) % page_keys + 1), decode->budget - decode->sink);
    return forced;
}

// Records the squared error of a key's code.
static inline void store_error(const BinaryIndex *index, int sequence, int key, float error) {
    index->errors[(size_t)sequence * index->capacity + key] = error;
    if (isfinite(error) || !index->taints) return;
#pragma omp atomic write
    index->taints[sequence] = NAN;
}

// What the error bits say of a key that has been encoded, in an index with error_steps.
static inline int error_level(const BinaryIndex *index, int sequence, int key) {
    const float steps = index->errors[(size_t)sequence * index->capacity + key] / index->error_steps[sequence];
    return (steps >= 1) + (steps >= 2) + (steps >= 3);
}

static inline double logit_of(float scale, float softcap, double product) {
    return softcap > 0 ? softcap * tanh(scale * product / softcap) : scale * product;
}
