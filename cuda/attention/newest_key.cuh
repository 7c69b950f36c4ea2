// The newest key in a fused BinaryPC step. The scan leaves it out, because a helper block is still encoding it, and the
// selection takes it as its late key. One warp receives its code and scores it.
#pragma once

#include "cuda/attention/binary_scorers.cuh"
#include "cuda/attention/new_keys.cuh"

struct NewestKey {
    int score;
    float taint; // NaN if the key is not finite, or if its code never came

    // By a whole warp. `outbox` is that of the key's sequence.
    DEVICE NewestKey(const Outbox &outbox, uint32_t tag, const Weights &weights, const ScorerShape &shape) {
        uint64_t word = 0;
        bool arrived = false;
#pragma unroll 1
        for (int polls = 0; polls < MOST_POLLS && !arrived; polls++) {
            word = load_relaxed(&outbox.new_code[min(lane_id(), TAINT_WORD)]);
            arrived = __all_sync(ALL_LANES, uint32_t(word) == tag);
        }
        taint = arrived ? __uint_as_float(__shfl_sync(ALL_LANES, data_of(word), TAINT_WORD)) : NAN;

        // Four lanes share a head, and take eight bits of each word.
        const int head = lane_id() / 4;
        int sum = 0;
#pragma unroll 1
        for (int i = 0; i < shape.words; i++) {
            const uint32_t code = __shfl_sync(ALL_LANES, data_of(word), i);
#pragma unroll
            for (int own = 0; own < 8; own++) {
                const int bit = lane_id() % 4 * 4 + own % 4 + own / 4 * 16, weight = weights.at(head, 32 * i + bit);
                sum += code >> bit & 1 ? -weight : weight;
            }
        }
        score = shape.sums ? __reduce_add_sync(ALL_LANES, sum)
                           : __reduce_max_sync(ALL_LANES, lanes_sum(head < shape.heads ? sum : INT32_MIN / 4, 1, 4));
    }
};
