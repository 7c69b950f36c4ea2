// Which keys of a request binarypc-tail forces, which are free, and which of those it samples, as both of its steps on
// the GPU see them. engine/kernels/tail.h has the rules.
#pragma once

#include "cuda/attention/request.cuh"

extern "C" {
#include "engine/kernels/tail.h"
}

// What the index says of a sequence's last fit. The constructor only starts the loads.
struct StoredFit {
    int length, most_recent;

    DEVICE StoredFit(const TailIndex &index, int sequence)
        : length(__ldg(index.fitted + sequence)), most_recent(__ldg(index.most_recent + sequence)) {}
};

// The newest key is always forced, even where the sink keys would fill the budget.
DEVICE Budget tail_budget(Budget clamped, const Request &request, StoredFit fit) {
    clamped.sink = min(clamped.sink, clamped.keys - 1);
    clamped.recent = tail_recent(clamped, request.end, fit.length, fit.most_recent);
    return clamped;
}

// The visible keys [first, end) that are not forced.
struct FreeRange {
    int first, end;
    int budget; // how many of them the step chooses

    FreeRange() = default;
    DEVICE FreeRange(const Request &request, Budget whole)
        : first(min(request.first + whole.sink, request.end)), end(max(request.end - whole.recent, first)),
          budget(min(whole.keys - whole.sink - whole.recent, end - first)) {}

    DEVICE bool has(int key) const {
        return key >= first && key < end;
    }

    DEVICE TailSample sample() const {
        return tail_sample(first, end);
    }

    // The key at a place of the sample, which has TAIL_SITE_KEYS places for each site. -1 if it has no free key.
    DEVICE int sampled_key(int place) const {
        const int site = place / TAIL_SITE_KEYS;
        const int key = tail_quad(sample(), site) * TAIL_SITE_KEYS + place % TAIL_SITE_KEYS;
        return site < sample().sites && has(key) ? key : -1;
    }

    // Of a free key. Only the two sites nearest to it can read its quad.
    DEVICE bool is_sampled(int key) const {
        const TailSample all = sample();
        if (all.quads <= TAIL_SITES) return true;
        const int quad = key / TAIL_SITE_KEYS, site = int(uint64_t(quad - all.first_quad) * TAIL_SITES / all.quads);
        return tail_quad(all, site) == quad || tail_quad(all, site + 1) == quad;
    }

    // Which key has the exact logit number `term` of a head's total, or -1. The first forced key's is the last.
    DEVICE int exact_key(const Request &request, int term) const {
        if (term >= TAIL_EXACT_KEYS) return term == TAIL_EXACT_KEYS && first > request.first ? request.first : -1;
        const int key = request.end - TAIL_EXACT_KEYS + term;
        return key >= end ? key : -1;
    }
};

// With a NaN in the group no head's offset lowers its scores, so that enough keys stay within the scores' bound.
DEVICE int offset_of_head(float difference, float largest, float unit, int bits) {
    return difference < largest ? tail_offset(difference - largest, unit, bits) : 0;
}

// Where the index keeps a head's query for the next fit. `member` counts within the group.
DEVICE float *stored_query(const KvCache &cache, const TailIndex &index, const Request &request, int sequence,
                           int member) {
    const size_t row = (size_t(sequence) * cache.group + member) * index.query_ring;
    return index.queries + (row + unsigned(request.end - 1) % unsigned(index.query_ring)) * cache.dim;
}
