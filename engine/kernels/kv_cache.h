// Where a batch's keys and values lie. A sequence is one KV head of one request.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "engine/base/dtype.h"
#include "engine/base/numbers.h"

// In elements. The elements of one row lie next to each other.
typedef struct {
    int64_t page, head, token;
} Strides;

// Key j of request r is token t = first_token + j, which lies in page page_table[r * table_stride + t / page_keys] at
// place t % page_keys. Without a table, request r has page r to itself.
typedef struct {
    DType type; // fp32, fp16 or bf16
    int sequences;
    int group; // query heads of each sequence
    int dim;
    int capacity; // the most keys of a request, and so the pitch of every array that has an entry for each key
    int kv_heads; // sequence s is KV head s % kv_heads of request s / kv_heads
    int value_dim;
    float scale, softcap;

    const void *k, *v; // v may equal k
    Strides k_strides, v_strides;
    int pages, page_keys;
    const int32_t *page_table; // in the back end's memory; may be NULL
    int table_stride;
    int first_token;
} KvCache;

// Keys [first, first + count) of every sequence as plain rows: in the cache itself, or gathered or transformed.
typedef struct {
    DType type;
    int sequences, dim;
    int first, count;
    int pitch;        // rows from one sequence to the next
    const void *rows; // key `first` of sequence 0
} KeyRange;

static inline int cache_requests(const KvCache *cache) {
    return cache->sequences / cache->kv_heads;
}

static inline size_t cache_key_bytes(const KvCache *cache) {
    return cache->dim * dtype_size(cache->type);
}

static inline size_t cache_value_bytes(const KvCache *cache) {
    return cache->value_dim * dtype_size(cache->type);
}

// The tokens that a request has pages for, padding included.
static inline int64_t cache_tokens(const KvCache *cache) {
    return (int64_t)cache->page_keys * (cache->page_table ? cache->table_stride : 1);
}

// Lays the cache out as contiguous arrays [sequences, capacity, dim] and [sequences, capacity, value_dim].
static inline void cache_pack(KvCache *cache, const void *k, const void *v) {
    const int64_t head = cache->capacity, page = cache->kv_heads * head;
    const Strides k_strides = {page * cache->dim, head * cache->dim, cache->dim};
    const Strides v_strides = {page * cache->value_dim, head * cache->value_dim, cache->value_dim};
    cache->k = k;
    cache->v = v;
    cache->k_strides = k_strides;
    cache->v_strides = v_strides;
    cache->pages = cache_requests(cache);
    cache->page_keys = cache->capacity;
}

// The requests [first, first + count) alone, with their keys starting at `first_token`.
static inline KvCache cache_slice(const KvCache *cache, int first, int count, int first_token) {
    KvCache slice = *cache;
    slice.sequences = count * cache->kv_heads;
    slice.first_token = first_token;
    if (cache->page_table) {
        slice.page_table += (size_t)first * cache->table_stride;
        return slice;
    }
    const size_t size = dtype_size(cache->type);
    slice.k = (const char *)cache->k + first * cache->k_strides.page * size;
    slice.v = (const char *)cache->v + first * cache->v_strides.page * size;
    slice.pages = count;
    return slice;
}

// Whether cache_keys can give the keys where they lie.
static inline bool cache_has_plain_rows(const KvCache *cache) {
    const Strides strides = cache->k_strides;
    return !cache->page_table && strides.token == cache->dim && strides.head % cache->dim == 0 &&
           strides.head / cache->dim <= INT32_MAX &&
           (cache->sequences == cache->kv_heads || strides.page == cache->kv_heads * strides.head);
}

static inline KeyRange cache_keys(const KvCache *cache, int first, int count) {
    KeyRange keys;
    keys.type = cache->type;
    keys.sequences = cache->sequences;
    keys.dim = cache->dim;
    keys.first = first;
    keys.count = count;
    keys.pitch = (int)(cache->k_strides.head / cache->dim);
    keys.rows = (const char *)cache->k + (size_t)(cache->first_token + first) * cache_key_bytes(cache);
    return keys;
}

// Up to `count` keys of a range, from its `start`-th.
static inline KeyRange slice_keys(const KeyRange *keys, int start, int count) {
    KeyRange slice = *keys;
    slice.first += start;
    slice.count = MIN(count, keys->count - start);
    slice.rows = (const char *)keys->rows + (size_t)start * keys->dim * dtype_size(keys->type);
    return slice;
}

// The range that transform_keys leaves in `buffer`.
static inline KeyRange transformed_keys(const KeyRange *keys, const float *buffer) {
    KeyRange range = *keys;
    range.type = DTYPE_F32;
    range.pitch = keys->count;
    range.rows = buffer;
    return range;
}
