// What the team selections over float scores in memory share.
#pragma once

#include "cuda/attention/team_select.cuh"

// A Source for TeamSelect, less its for_each.
struct FloatSource {
    uint32_t lowest; // scores below it, in ordered bits, are not candidates
    bool widened = false;

    static DEVICE uint64_t ceiling() {
        return uint64_t(1) << (32 + INDEX_BITS);
    }
    DEVICE void widen() {
        lowest = 0;
        widened = true;
    }
    DEVICE void meanwhile() const {}
};

// Where the last winner's score probably lies, in ordered bits.
struct ScoreRange {
    uint32_t lowest, highest;
    int count; // of the keys that it was taken from, if they are seeds

    DEVICE Window window() const {
        return Window::spanning(uint64_t(lowest) << INDEX_BITS, (uint64_t(highest) + 1) << INDEX_BITS);
    }
};

// Every peer finds the same range. Has a barrier.
DEVICE ScoreRange merge_ranges(ScoreRange own) {
    __shared__ ScoreRange of_warps[TEAM_WARPS];
    const auto merge_lanes = [](ScoreRange range) {
        return ScoreRange{__reduce_min_sync(ALL_LANES, range.lowest), __reduce_max_sync(ALL_LANES, range.highest),
                          __reduce_add_sync(ALL_LANES, range.count)};
    };
    own = merge_lanes(own);
    if (lane_id() == 0) of_warps[warp_id()] = own;
    __syncthreads();
    return merge_lanes(lane_id() < TEAM_WARPS ? of_warps[lane_id()] : ScoreRange{UINT32_MAX, 0, 0});
}

// From the least to beyond the greatest maximum of 16 groups, each so small that it seldom holds one of the `need`
// winners. Has a barrier.
DEVICE ScoreRange range_of_sample(const float *scores, int count, int need) {
    const int group = min(count / need / 2, 128);
    uint32_t largest = 0;
#pragma unroll 4
    for (int i = lane_id(); i < group; i += 32)
        largest =
            max(largest, ordered_bits(scores[int64_t(count) * (i * TEAM_WARPS + warp_id()) / (group * TEAM_WARPS)]));
    largest = __reduce_max_sync(ALL_LANES, largest);
    const ScoreRange range = merge_ranges({largest, largest, 0});
    return {range.lowest, group == 0 ? UINT32_MAX : range.highest + min(range.highest - range.lowest, ~range.highest),
            0};
}
