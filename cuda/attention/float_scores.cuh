// What the team selections over float scores in memory share. Scores are taken as ordered bits.
#pragma once

#include "cuda/attention/sample_thresholds.cuh"
#include "cuda/attention/team_select.cuh"

// Where the last winner's score probably lies.
struct CutRange {
    uint32_t lowest, highest;
};

// For a selection of `share` of the scores. Has a barrier.
DEVICE CutRange range_of_sample(const float *scores, int count, float share) {
    constexpr int DROPPED_BITS = 6, BOUND = 1 << (31 - DROPPED_BITS);

    const int first = int(sample_site(CEIL_DIV(count, 4))) * 4;
    int sampled[4];
#pragma unroll
    for (int i = 0; i < 4; i++)
        sampled[i] = int(ordered_bits(__ldg(scores + min(first + i, count - 1))) >> DROPPED_BITS) - BOUND;
    const SampleThresholds ranks = SampleThresholds::ranks_for(share), scores_there = scores_at(ranks, sampled, BOUND);
    const auto mean = [](int score) {
        return lanes_sum(from_ordered_bits(uint32_t(score + BOUND) << DROPPED_BITS) / TEAM_WARPS, 1, TEAM_WARPS);
    };
    const float lowest = mean(scores_there.candidate), highest = window_top(lowest, mean(scores_there.sure));
    if (ranks.candidate > WARP_SAMPLE || !(lowest <= highest)) return {0, UINT32_MAX};
    return {ordered_bits(lowest), ordered_bits(highest)};
}

// FloatCandidates lists in all of the kernel's dynamic shared memory. This much holds those of about 128K keys.
constexpr int FLOAT_LIST_BYTES = 64 << 10;

// A Source for TeamSelect over scores.for_each(lowest, visit), which visits at least this thread's keys that score
// `lowest`. One pass lists the block's candidates; if they do not fit, or are too few, every visit reads the scores.
//
// The peers exchange histograms until a bin spans at most 2^32 ranks, so narrower ranks save an exchange. Here a rank
// has only as many index bits as the keys need. TeamSelect gets its upper bits as the "score" and its last INDEX_BITS
// as the "key", in which key_field() finds the real one.
template <class Scores> class FloatCandidates {
    const Scores &scores;
    CutRange range;
    int first_key, index_bits;
    uint2 *list;
    unsigned count, capacity;

    DEVICE uint2 split_rank(uint32_t score, int key) const {
        const uint64_t rank = uint64_t(score) << index_bits | (key_field().mask - (key - first_key));
        return {score_of(rank), uint32_t(key_of(rank))};
    }

  public:
    bool widened = false;

    // All keys lie in the range. Has barriers.
    DEVICE FloatCandidates(const Scores &all, CutRange cut, int2 keys)
        : scores(all), range(cut), first_key(keys.x), index_bits(bit_width(keys.y - keys.x - 1)),
          capacity(dynamic_shared_bytes() / sizeof(uint2)) {
        extern __shared__ uint2 listed[];
        __shared__ unsigned length;
        list = listed;
        if (threadIdx.x == 0) length = 0;
        __syncthreads();
        scores.for_each(range.lowest, [&](uint32_t score, int key) {
            if (const unsigned place = atomicAdd(&length, 1); place < capacity) list[place] = split_rank(score, key);
        });
        __syncthreads();
        count = length;
    }

    DEVICE KeyField key_field() const {
        return {(1 << index_bits) - 1, first_key};
    }
    DEVICE Window first_window() const {
        return {uint64_t(range.lowest) << index_bits, bit_width((range.highest - range.lowest) / BINS) + index_bits};
    }
    DEVICE int passed() const {
        return int(count);
    }
    template <class Visit> DEVICE void for_each(Visit visit) const {
        const auto visit_split = [&](uint2 rank) { visit(rank.x, int(rank.y)); };
        if (widened || count > capacity)
            return scores.for_each(range.lowest, [&](uint32_t score, int key) { visit_split(split_rank(score, key)); });
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < count; i += TEAM_THREADS) visit_split(list[i]);
    }
    DEVICE uint64_t ceiling() const {
        return uint64_t(1) << (32 + index_bits);
    }
    DEVICE void widen() {
        range.lowest = 0;
        widened = true;
    }
};
