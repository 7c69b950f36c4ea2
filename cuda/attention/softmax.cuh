// Logits, and how softmax-weighted means over parts of the keys are merged and written out.
#pragma once

#include "cuda/attention/team.cuh"
#include "cuda/elements.cuh"

constexpr float LOG2_E = 1.44269504F, LN_2 = 0.693147181F;
constexpr float NO_WEIGHT = -1e30F; // the log of an empty sum; finite, so that differences of it are not NaN

// Within 2 units in the last place; results below 2^-126 become 0.
DEVICE float power_of_two(float exponent) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
    return exponent;
}

// tanh(x) = 1 - 2 / (e^2x + 1)
DEVICE float logit_of(const KvCache &cache, float dot) {
    const float logit = dot * cache.scale, cap = cache.softcap;
    return cap > 0 ? cap - __fdividef(2 * cap, power_of_two(__fdividef(2 * LOG2_E * logit, cap)) + 1) : logit;
}

struct WeighedMean {
    float mean;
    float log_sum; // of the weights, in base 2
};

DEVICE WeighedMean merge_means(WeighedMean a, WeighedMean b) {
    const float largest = fmaxf(a.log_sum, b.log_sum);
    const float left = power_of_two(a.log_sum - largest), right = power_of_two(b.log_sum - largest);
    return {fmaf(left, a.mean, right * b.mean) / (left + right), largest + __log2f(left + right)};
}

// Writes one element of the output of a head, which is counted over the whole batch.
DEVICE void write_output(const KvCache &cache, const Decode &decode, unsigned head, unsigned column,
                         WeighedMean whole) {
    if (column < unsigned(cache.value_dim))
        store_element(decode.output_type, decode.output, size_t(head) * cache.value_dim + column, whole.mean);
    if (decode.log_sums && column == 0)
        decode.log_sums[head] = whole.log_sum <= NO_WEIGHT ? -INFINITY : whole.log_sum * LN_2;
}

// Merges the peers' means at `place`, which belongs to `head`. All lanes of a warp call it with the same head.
DEVICE WeighedMean receive_means(const Peers &team, unsigned place, unsigned head) {
    float largest = NO_WEIGHT, total = 0, value = 0;
#pragma unroll 1
    for (int first = 0; first < team.peers; first += POLL_BATCH) {
        // A lane polls its mean from every peer of the batch, and the log-sum of one of them.
        const Outbox *batch = &team.outbox(first);
        const int count = min(team.peers - first, POLL_BATCH), own = lane_id() % POLL_BATCH;
        uint64_t words[1 + POLL_BATCH];
        const bool arrived = receive(words, 1 + count, team.launch, UINT32_MAX, [&](int i) {
            return i == 0 ? &batch[min(own, count - 1)].log_sums[head] : &batch[i - 1].means[place];
        });
        const float log_sum = !arrived ? NAN : own < count ? __uint_as_float(data_of(words[0])) : -INFINITY;
        const float before = largest;
        largest = fmaxf(largest, lanes_max(log_sum, 1, POLL_BATCH));
        const float weight = power_of_two(log_sum - largest), factor = power_of_two(before - largest);
        total = fmaf(total, factor, lanes_sum(weight, 1, POLL_BATCH));
        value *= factor;
#pragma unroll
        for (int i = 0; i < POLL_BATCH; i++)
            value = fmaf(__shfl_sync(ALL_LANES, weight, i, POLL_BATCH), __uint_as_float(data_of(words[1 + i])), value);
    }
    return {value / total, largest + __log2f(total)};
}
