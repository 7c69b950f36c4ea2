// Puts a few thousand distinct keys in ascending order, by one thread block.
//
// A key's place is the number of bits below its own in a bitmap of all of them. A whole bitmap would be too large for
// shared memory, and nearly empty. So a coarse bitmap has a bit for each word of it, and only the words that hold a key
// are kept, in order.
#pragma once

#include "cuda/warp.cuh"

// A selection of at most so many keys comes out in order. A longer one needs sort_lists.
constexpr int SORTED_AS_SELECTED = 2048;

// A bitmap that can say how many of its bits lie below a given one.
template <int Threads, int Words> class CountedBits {
    static constexpr int OWN_WORDS = Words / Threads, WARPS = Threads / 32;
    alignas(16) uint32_t words[Words];
    uint16_t before[Words];
    int warp_counts[WARPS];

  public:
    DEVICE void clear() {
#pragma unroll
        for (int i = 0; i < OWN_WORDS; i++) words[i * Threads + threadIdx.x] = 0;
    }
    DEVICE void set(int bit) {
        atomicOr(&words[bit >> 5], 1U << (bit & 31));
    }

    // Returns the number of bits that are set. Begins and ends with a barrier.
    DEVICE int count() {
        __syncthreads();
        int counts[OWN_WORDS], own = 0;
#pragma unroll
        for (int i = 0; i < OWN_WORDS; i++) {
            counts[i] = __popc(words[threadIdx.x * OWN_WORDS + i]);
            own += counts[i];
        }
        const int from_here = suffix_sum(own);
        if (lane_id() == 0) warp_counts[warp_id()] = from_here;
        __syncthreads();
        const int of_warp = lane_id() < WARPS ? warp_counts[lane_id()] : 0;
        int below = __reduce_add_sync(ALL_LANES, lane_id() <= warp_id() ? of_warp : 0) - from_here;
#pragma unroll
        for (int i = 0; i < OWN_WORDS; i++) {
            before[threadIdx.x * OWN_WORDS + i] = uint16_t(below);
            below += counts[i];
        }
        __syncthreads();
        return __reduce_add_sync(ALL_LANES, of_warp);
    }

    DEVICE int below(int bit) const {
        return before[bit >> 5] + __popc(words[bit >> 5] & ((1U << (bit & 31)) - 1));
    }
};

// for_each(visit) calls visit(key) for this thread's keys, which lie in the range. The block has at most `Most` keys,
// and writes none beyond the list's `length`.
template <int Threads, int Most, class ForEach>
DEVICE void write_ascending(int32_t *list, int length, int2 range, ForEach for_each) {
    constexpr int COARSE_WORDS = 1024, WINDOW_KEYS = COARSE_WORDS * 32 * 32;
    __shared__ CountedBits<Threads, COARSE_WORDS> coarse;
    __shared__ CountedBits<Threads, Most> fine;
#pragma unroll 1
    for (int window = range.x; window < range.y; window += WINDOW_KEYS) {
        const auto for_each_offset = [&](auto visit) {
            for_each([&](int key) {
                if (unsigned(key - window) < WINDOW_KEYS) visit(key - window);
            });
        };
        const auto fine_bit = [&](int offset) { return 32 * coarse.below(offset >> 5) + (offset & 31); };
        if (window > range.x) __syncthreads();
        coarse.clear();
        fine.clear();
        __syncthreads();
        for_each_offset([&](int offset) { coarse.set(offset >> 5); });
        coarse.count();
        for_each_offset([&](int offset) { fine.set(fine_bit(offset)); });
        const int listed = fine.count();
        for_each_offset([&](int offset) {
            if (const int place = fine.below(fine_bit(offset)); place < length) list[place] = window + offset;
        });
        list += listed;
        length -= listed;
    }
}
