// Every peer scores the same even sample of the keys, so all agree on thresholds without talking.
#pragma once

#include "cuda/attention/binary_scan.cuh"

constexpr int SAMPLE_KEYS = 4 * TEAM_THREADS;

// The lane's four keys of the sample. The constructor starts the loads of the first words.
class Sample {
    const uint4 *codes;
    uint4 first_words[2];

  public:
    DEVICE explicit Sample(const ScanInput &input) {
        const int first = input.first / 4, quads = CEIL_DIV(input.end, 4) - first;
        const int quad = first + int(int64_t(quads) * (2 * threadIdx.x + 1) / (2 * TEAM_THREADS));
        codes = input.codes + size_t(quad / 32) * input.words * 32 + quad % 32;
        first_words[0] = __ldg(codes);
        first_words[1] = __ldg(codes + (input.words > 1 ? 32 : 0));
    }

    DEVICE uint4 word(int number) const {
        return number == 0 ? first_words[0] : number == 1 ? first_words[1] : __ldg(codes + 32 * number);
    }
};

// A histogram of the sample over the scores [-bound, bound], which each warp reads for itself.
class SampleRanks {
    static constexpr int LANE_BINS = BINS / 32;
    float bins_per_score;
    int bound;
    int counts[LANE_BINS];
    int above; // in the bins of higher lanes

  public:
    // `histogram` is shared and zeroed. Has a barrier.
    DEVICE SampleRanks(const int (&scores)[4], int score_bound, int *histogram) : bound(score_bound) {
        bins_per_score = __fdividef(BINS, float(2 * bound + 2));
        for (const int score : scores)
            atomicAdd(&histogram[min(int(float(score + bound) * bins_per_score), BINS - 1)], 1);
        __syncthreads();
        int own = 0;
#pragma unroll
        for (int i = 0; i < LANE_BINS; i++) own += counts[i] = histogram[LANE_BINS * lane_id() + i];
        above = suffix_sum(own) - own;
    }

    // About the score of the sample's key at `rank`, from 1; the lowest score possible if the sample has no such key.
    DEVICE int score_at(int rank) const {
        int left = rank - above, bin = -1, count = 1, inside = 0;
#pragma unroll
        for (int i = LANE_BINS - 1; i >= 0; i--) {
            if (left > 0 && left <= counts[i]) bin = LANE_BINS * lane_id() + i, count = counts[i], inside = left;
            left -= counts[i];
        }
        const float place = float(bin + 1) - __fdividef(float(inside), float(count));
        return __reduce_max_sync(ALL_LANES, int(__fdividef(place, bins_per_score))) - bound;
    }
};
