// Selects a row's best keys with one thread block. It narrows the range of scores with histograms until it knows the
// last winner.
#pragma once

#include "cuda/indexer/ascending.cuh"
#include "cuda/indexer/scorer.cuh"

// How far down a sample to take a threshold, if it holds `winners` of the winners on average. It holds more than this
// about once in a million rows.
__host__ __device__ inline int sample_rank(float winners) {
    return int(winners + 5 * sqrtf(winners) + 4);
}

// The best of the ranks load(0) to load(count - 1). All threads of the block make each call. A thread loads its
// first `Held` ranks only once, and keeps them in registers.
template <int Threads, int Held, class Load> class BestRanks {
    static constexpr int BIN_BITS = 10, OWN_BINS = (1 << BIN_BITS) / Threads;
    struct Shared {
        int histogram[1 << BIN_BITS], warp_sums[Threads / 32];
        uint32_t lowest, highest;
        int valid, bin, above, inside, listed;
    };
    Shared &shared;
    Load load;
    int count;
    uint64_t cut = 1;
    uint64_t held[Held];

    static DEVICE Shared &memory() {
        __shared__ Shared all;
        return all;
    }

    template <class Visit> DEVICE void for_each(Visit visit) const {
#pragma unroll
        for (const uint64_t rank : held)
            if (rank >= cut) visit(rank);
#pragma unroll 4
        for (int i = Held * Threads + int(threadIdx.x); i < count; i += Threads)
            if (const uint64_t rank = load(i); rank >= cut) visit(rank);
    }

    // Counts the ranks that reach the cut, and finds their extreme scores.
    DEVICE void survey() {
        __syncthreads();
        if (threadIdx.x == 0) {
            shared.lowest = UINT32_MAX;
            shared.highest = shared.valid = shared.listed = 0;
        }
        __syncthreads();
        uint32_t lowest = UINT32_MAX, highest = 0, own = 0;
        for_each([&](uint64_t rank) {
            lowest = min(lowest, uint32_t(rank >> 32));
            highest = max(highest, uint32_t(rank >> 32));
            own++;
        });
        lowest = __reduce_min_sync(ALL_LANES, lowest);
        highest = __reduce_max_sync(ALL_LANES, highest);
        own = __reduce_add_sync(ALL_LANES, own);
        if (lane_id() == 0) {
            atomicMin(&shared.lowest, lowest);
            atomicMax(&shared.highest, highest);
            atomicAdd(&shared.valid, int(own));
        }
        __syncthreads();
    }

    DEVICE void find_bin(int wanted) {
        const int *own_bins = shared.histogram + threadIdx.x * OWN_BINS;
        int own = 0;
        for (int i = 0; i < OWN_BINS; i++) own += own_bins[i];
        int above = suffix_sum(own);
        if (lane_id() == 0) shared.warp_sums[warp_id()] = above;
        __syncthreads();
        above += __reduce_add_sync(
                     ALL_LANES, lane_id() > warp_id() && lane_id() < Threads / 32 ? shared.warp_sums[lane_id()] : 0) -
                 own;
        for (int i = OWN_BINS - 1; i >= 0; above += own_bins[i--])
            if (above < wanted && wanted <= above + own_bins[i]) {
                shared.bin = int(threadIdx.x) * OWN_BINS + i;
                shared.above = above;
                shared.inside = own_bins[i];
            }
        __syncthreads();
    }

  public:
    int found; // `wanted`, or all the ranks that there are

    // The bins span just the ranks still in question, so that few threads meet in one and two rounds usually do.
    DEVICE BestRanks(int total, int wanted, Load loader) : shared(memory()), load(loader), count(total) {
#pragma unroll
        for (int i = 0; i < Held; i++) {
            const int place = i * Threads + int(threadIdx.x);
            held[i] = place < count ? load(place) : 0;
        }
        survey();
        found = min(shared.valid, wanted);
        if (shared.valid <= wanted) return;
        cut = max(uint64_t(shared.lowest) << 32, uint64_t(1));
        for (uint64_t span = (uint64_t(shared.highest) << 32 | UINT32_MAX) - cut;;) {
            const int shift = max(64 - __clzll(int64_t(span)) - BIN_BITS, 0);
            for (int i = 0; i < OWN_BINS; i++) shared.histogram[threadIdx.x * OWN_BINS + i] = 0;
            __syncthreads();
            for_each([&](uint64_t rank) {
                if (rank - cut <= span) atomicAdd(&shared.histogram[(rank - cut) >> shift], 1);
            });
            __syncthreads();
            find_bin(wanted);
            wanted -= shared.above;
            cut += uint64_t(shared.bin) << shift;
            span = (uint64_t(1) << shift) - 1;
            if (wanted == shared.inside) return;
        }
    }

    DEVICE float lowest_score() {
        survey();
        return from_ordered_bits(shared.lowest);
    }

    // Writes the keys in any order, then -1 up to `width`. Once only.
    DEVICE void list(int32_t *keys, int width) const {
        for_each([&](uint64_t rank) { keys[atomicAdd(&shared.listed, 1)] = rank_key(rank); });
        for (int i = found + int(threadIdx.x); i < width; i += Threads) keys[i] = -1;
    }

    // The same, but ascending if `width` is at most SORTED_AS_SELECTED. All the keys lie in the range.
    DEVICE void list_in_order(int32_t *keys, int width, int2 range) const {
        if (width > SORTED_AS_SELECTED) return list(keys, width);
        write_ascending<Threads, SORTED_AS_SELECTED>(
            keys, width, range, [&](auto visit) { for_each([&](uint64_t rank) { visit(rank_key(rank)); }); });
        for (int i = found + int(threadIdx.x); i < width; i += Threads) keys[i] = -1;
    }
};

template <int Threads, int Held = 1, class Load>
DEVICE BestRanks<Threads, Held, Load> best_ranks(int count, int wanted, Load load) {
    return {count, wanted, load};
}
