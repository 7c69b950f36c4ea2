// What the team selections over float scores in memory share. Scores are taken as ordered bits.
#pragma once

#include "cuda/attention/sample_thresholds.cuh"
#include "cuda/attention/team_select.cuh"

// Where the last winner's score probably lies.
struct CutRange {
    uint32_t lowest, highest;

    DEVICE Window window() const {
        return Window::spanning(uint64_t(lowest) << INDEX_BITS, (uint64_t(highest) + 1) << INDEX_BITS);
    }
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

// The dynamic shared memory of a kernel that uses FloatCandidates.
constexpr int LISTED_CANDIDATES = 8192, FLOAT_LIST_BYTES = LISTED_CANDIDATES * sizeof(uint2);

// A Source for TeamSelect over scores.for_each(lowest, visit), which visits at least this thread's keys that score
// `lowest`. One pass lists the block's candidates; if they do not fit, or are too few, every visit reads the scores.
template <class Scores> class FloatCandidates {
    const Scores &scores;
    uint32_t lowest;
    uint2 *list;
    int count;

  public:
    bool widened = false;

    // Has barriers.
    DEVICE FloatCandidates(const Scores &all, uint32_t threshold) : scores(all), lowest(threshold) {
        extern __shared__ uint2 listed[];
        __shared__ unsigned length;
        list = listed;
        if (threadIdx.x == 0) length = 0;
        __syncthreads();
        scores.for_each(lowest, [&](uint32_t score, int key) {
            if (const unsigned place = atomicAdd(&length, 1); place < LISTED_CANDIDATES)
                list[place] = {score, uint32_t(key)};
        });
        __syncthreads();
        count = int(length);
    }

    DEVICE int passed() const {
        return count;
    }
    template <class Visit> DEVICE void for_each(Visit visit) const {
        if (widened || count > LISTED_CANDIDATES) return scores.for_each(lowest, visit);
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < unsigned(count); i += TEAM_THREADS) visit(list[i].x, int(list[i].y));
    }
    static DEVICE uint64_t ceiling() {
        return uint64_t(1) << (32 + INDEX_BITS);
    }
    DEVICE void widen() {
        lowest = 0;
        widened = true;
    }
};
