// Thresholds from a sample. Every peer takes the same even sample of the keys, so all agree without talking. Each
// warp's part of it spans all the keys, and a threshold is the warps' mean score at some rank within their parts.
#pragma once

#include "cuda/attention/team.cuh"

constexpr int WARP_SAMPLE = 4 * 32, SAMPLE_SITES = TEAM_THREADS / 2;

// Ranks from 1, or the scores there.
struct SampleThresholds {
    int candidate; // the last winner is almost surely above this one; a rank past the sample stands for any score
    int likely;    // keys above this one are worth fetching early; rank 0 for none
    int sure;      // and it is almost surely below this one

    // For a selection of this share of the keys. Neighbours score alike, so the eight at a site count as one draw.
    static DEVICE SampleThresholds ranks_for(float share) {
        constexpr float DEVIATIONS = 3.5F;
        const float margin = DEVIATIONS * sqrtf(share * (1 - share) / SAMPLE_SITES);
        return {int(WARP_SAMPLE * (share + margin) + 1.5F), 0, int(fmaxf(WARP_SAMPLE * (share - margin), 1))};
    }
};

// The thread's place in the sample, among `count` places of four keys. Two lanes share a site, and so a sector.
DEVICE unsigned sample_site(unsigned count) {
    const unsigned site = lane_id() / 2 * TEAM_WARPS + warp_id();
    return min(__umulhi(count, (2 * site + 1) * (0x80000000U / SAMPLE_SITES)) ^ lane_id() % 2, count - 1);
}

// The scores at the ranks in the part of warp lane % 16, from each thread's four. Their magnitudes are at most `bound`,
// below 2^26. Has a barrier.
DEVICE SampleThresholds scores_at(SampleThresholds ranks, int (&scores)[4], int bound) {
    __shared__ SampleThresholds of_warps[TEAM_WARPS];
    const auto order = [&](int high, int low) {
        const int larger = max(scores[high], scores[low]);
        scores[low] = min(scores[high], scores[low]);
        scores[high] = larger;
    };
    // A sorting network for four.
    order(0, 1);
    order(2, 3);
    order(0, 2);
    order(1, 3);
    order(1, 2);
    SampleThresholds own = {-bound, bound, bound};
    const int last = ranks.candidate <= WARP_SAMPLE ? ranks.candidate : 0;
#pragma unroll 1
    for (int rank = 1; rank <= last; rank++) {
        // The lane's number below the score makes one lane the best, however many scores are equal.
        const int head = scores[0] * 32 + lane_id(), best = __reduce_max_sync(ALL_LANES, head);
        own.candidate = best >> 5;
        if (rank == ranks.likely) own.likely = own.candidate;
        if (rank == ranks.sure) own.sure = own.candidate;
        if (head == best) {
            scores[0] = scores[1];
            scores[1] = scores[2];
            scores[2] = scores[3];
            scores[3] = -bound;
        }
    }
    if (lane_id() == 0) of_warps[warp_id()] = own;
    __syncthreads();
    return of_warps[lane_id() % TEAM_WARPS];
}

// The score at which the first histogram ends. Where winners are rare, even the sample's best key may lose, so the
// histogram goes beyond the sure threshold by the distance between the two thresholds.
template <class Score> DEVICE Score window_top(Score candidate, Score sure) {
    return sure + (sure - candidate);
}
