// The newest key in a fused BinaryPC step. The scan leaves it out, because a helper block is still encoding it. One
// warp receives its code, scores it, and adds it to its own list as the scan would have.
#pragma once

#include "cuda/attention/binary_scan.cuh"
#include "cuda/attention/new_keys.cuh"

struct NewestKey {
    struct Shared {
        int score;
        float taint; // NaN if the key is not finite, or if its code never came

        // A barrier must follow.
        DEVICE void clear() {
            if (threadIdx.x == 0) taint = 0;
        }
    };

    Shared &shared;
    const Weights &weights;
    const ScorerShape &shape;
    const EntryFormat &format;
    const ScanInput &input; // whose `end` is the key
    const Outbox *outbox;   // of its sequence
    uint32_t tag;

    // Leaves the score in shared memory. False if the code has not come within so many polls.
    DEVICE bool try_to_score(int polls) const {
        const bool is_protected = input.protect && __ldg(input.protect + input.end / 32) >> input.end % 32 & 1;
        uint64_t word = 0;
        bool arrived = false;
#pragma unroll 1
        for (int i = 0; i < polls && !arrived; i++) {
            word = load_relaxed(&outbox->new_code[min(lane_id(), TAINT_WORD)]);
            arrived = __all_sync(ALL_LANES, uint32_t(word) == tag);
        }
        int score = shape.sums ? 0 : -format.bound;
#pragma unroll 1
        for (int head = 0; arrived && head < shape.heads; head++) {
            int sum = 0;
#pragma unroll 2
            for (int i = 0; i < shape.words; i++) {
                const int weight = weights.at(head, 32 * i + lane_id());
                sum += __shfl_sync(ALL_LANES, data_of(word), i) >> lane_id() & 1 ? -weight : weight;
            }
            sum = __reduce_add_sync(ALL_LANES, sum);
            score = shape.sums ? score + sum : max(score, sum);
        }
        if (lane_id() == TAINT_WORD)
            shared = {is_protected ? format.bound + 1 : score, arrived ? __uint_as_float(data_of(word)) : NAN};
        __syncwarp();
        return arrived;
    }

    // Returns the list's new length.
    static DEVICE unsigned add_to_list(const Shared &scored, const ScanInput &input, const EntryFormat &format,
                                       int threshold, int *list, unsigned count) {
        if (scored.score < threshold) return count;
        if (lane_id() == 0)
            list[count] =
                scored.score * format.place_values + int((input.turns - 1) * CODE_TILE + input.end % CODE_TILE);
        __syncwarp();
        return min(count + 1, format.capacity);
    }
};
