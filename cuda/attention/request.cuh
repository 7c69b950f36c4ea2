// One request of a step as a kernel sees it: its visible keys, its budget, and where its rows lie. Whatever is read
// from the caller's arrays is clamped, so no value there can lead a kernel outside the cache or the index.
#pragma once

#include "cuda/device.cuh"
#include "cuda/warp.cuh"

DEVICE int clamp_to(int value, int most) {
    return max(min(value, most), 0);
}

// The query heads that share one list of keys.
__host__ __device__ inline int heads_of_list(const KvCache &cache, const Decode &decode) {
    return decode.rule == GROUP_HEAD ? 1 : cache.group;
}

__host__ __device__ inline int lists_of_request(const KvCache &cache, const Decode &decode) {
    return decode.rule == GROUP_HEAD ? cache.kv_heads * cache.group : cache.kv_heads;
}

// The most keys that a request of the step can see, which is what grids are sized for.
inline int most_visible(const KvCache &cache, const Decode &decode) {
    if (!decode.ragged.lengths) return decode.end - decode.first;
    return decode.ragged.window > 0 ? std::min(decode.ragged.window, cache.capacity) : cache.capacity;
}

// Where the request has its part of the index.
DEVICE int slot_of(const Decode &decode, int request) {
    const Ragged &ragged = decode.ragged;
    return ragged.slots ? clamp_to(__ldg(ragged.slots + request), ragged.slot_count - 1) : request;
}

// What the caller's arrays say of a request. The constructor only starts the loads, so a kernel makes this first and
// the Request once it has asked for everything else.
struct StoredRequest {
    int number;
    int length, first_token;

    DEVICE StoredRequest(const KvCache &cache, const Decode &decode, int request)
        : number(request), length(decode.end), first_token(cache.first_token) {
        const Ragged &ragged = decode.ragged;
        if (ragged.lengths) length = __ldg(ragged.lengths + request);
        if (ragged.lengths && ragged.first_tokens) first_token = __ldg(ragged.first_tokens + request);
    }
};

struct TokenPlace {
    unsigned page, token; // within the page

    DEVICE size_t row(const Strides &strides, int kv_head) const {
        return page * size_t(strides.page) + unsigned(kv_head) * size_t(strides.head) + token * size_t(strides.token);
    }
};

struct Request {
    int number;
    int first_token;
    int first, end; // the visible keys; `end` is 0 if the request is skipped

    Request() = default;
    DEVICE Request(const KvCache &cache, const Decode &decode, const StoredRequest &stored)
        : number(stored.number), first_token(stored.first_token), first(decode.first), end(stored.length) {
        const Ragged &ragged = decode.ragged;
        if (!ragged.lengths) return;
        const int tokens = cache.page_keys * (cache.page_table ? cache.table_stride : 1);
        first_token = clamp_to(first_token, tokens);
        end = clamp_to(end, min(tokens - first_token, cache.capacity));
        first = ragged.window > 0 ? max(end - ragged.window, 0) : 0;
    }
    DEVICE Request(const KvCache &cache, const Decode &decode, int request)
        : Request(cache, decode, StoredRequest(cache, decode, request)) {}

    DEVICE int visible() const {
        return end - first;
    }

    // Of a visible key. This is the only place that knows the layout.
    DEVICE TokenPlace locate(const KvCache &cache, int key) const {
        unsigned page = number, token = first_token + key;
        if (cache.page_table) {
            const unsigned entry = token / unsigned(cache.page_keys);
            token -= entry * cache.page_keys;
            page = clamp_to(__ldg(cache.page_table + size_t(number) * cache.table_stride + entry), cache.pages - 1);
        }
        return {page, token};
    }

    // Where the row of a visible key starts in K or V, in elements.
    DEVICE size_t row_place(const KvCache &cache, const Strides &strides, int kv_head, int key) const {
        return locate(cache, key).row(strides, kv_head);
    }

    // The same for a key that may be -1. A lane without a key reads the newest one, which no cache can have freed.
    DEVICE size_t row_or_newest(const KvCache &cache, const Strides &strides, int kv_head, int key) const {
        return row_place(cache, strides, kv_head, key < 0 ? end - 1 : key);
    }
};

// Only starts the loads, as StoredRequest does. It means nothing until it has gone through clamp_budget().
DEVICE Budget stored_budget(const Decode &decode, int slot) {
    if (!decode.ragged.lengths) return {};
    const Budget *stored = decode.ragged.budgets + slot;
    return {__ldg(&stored->keys), __ldg(&stored->sink), __ldg(&stored->recent)};
}

DEVICE Budget clamp_budget(const Decode &decode, Budget budget) {
    if (!decode.ragged.lengths) budget = {decode.budget, decode.sink, decode.recent};
    budget.keys = max(min(budget.keys, decode.budget), 1);
    budget.sink = clamp_to(budget.sink, budget.keys);
    budget.recent = clamp_to(budget.recent, budget.keys - budget.sink);
    return budget;
}

// One list of a request.
struct List {
    int number;     // over the whole batch
    int kv_head;    // within the request
    int first_head; // within the request

    DEVICE List(const KvCache &cache, const Decode &decode, int request, int own)
        : number(request * lists_of_request(cache, decode) + own),
          kv_head(decode.rule == GROUP_HEAD ? own / cache.group : own), first_head(own * heads_of_list(cache, decode)) {
    }
};

// Where a head of a request starts in `q`, in elements.
DEVICE size_t query_place(const KvCache &cache, const Decode &decode, int request, int head) {
    return request * size_t(decode.q_stride) + unsigned(head * cache.dim);
}
