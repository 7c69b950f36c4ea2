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

DEVICE float reciprocal(float value) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
}

// cap * tanh(logit / cap), by tanh(x) = 1 - 2 / (e^2x + 1)
DEVICE float softcapped(float logit, float cap) {
    return fmaf(-2 * cap, reciprocal(power_of_two(logit * (2 * LOG2_E * reciprocal(cap))) + 1), cap);
}

DEVICE float logit_of(const KvCache &cache, float dot) {
    const float logit = dot * cache.scale;
    return cache.softcap > 0 ? softcapped(logit, cache.softcap) : logit;
}

// The log of the sum of the powers, all in base 2, over the lanes whose numbers are equal modulo `period`. NO_WEIGHT
// leaves a term out.
template <int Count> DEVICE float lanes_log_sum(const float (&exponents)[Count], int period) {
    float largest = NO_WEIGHT, sum = 0;
#pragma unroll
    for (const float exponent : exponents) largest = fmaxf(largest, exponent);
    largest = lanes_max(largest, period);
#pragma unroll
    for (const float exponent : exponents) sum += power_of_two(exponent - largest);
    return largest + __log2f(lanes_sum(sum, period));
}

struct WeighedMean {
    float mean;
    float log_sum; // of the weights, in base 2
};

DEVICE WeighedMean merge_means(WeighedMean a, WeighedMean b) {
    const float largest = fmaxf(a.log_sum, b.log_sum);
    const float left = power_of_two(a.log_sum - largest), right = power_of_two(b.log_sum - largest);
    return {__fdividef(fmaf(left, a.mean, right * b.mean), left + right), largest + __log2f(left + right)};
}

// Writes one element of the output of a head, which is counted over the whole batch.
DEVICE void write_output(const KvCache &cache, const Decode &decode, unsigned head, unsigned column,
                         WeighedMean whole) {
    // These are a step's last instructions, and each branch among them would wait for its target to be fetched.
    const size_t place = size_t(head) * cache.value_dim + column;
    const bool is_real = column < unsigned(cache.value_dim), is_wide = decode.output_type == DTYPE_F32;
    const uint32_t as_f16 = narrow_pair(DTYPE_F16, whole.mean, 0), as_bf16 = narrow_pair(DTYPE_BF16, whole.mean, 0);
    store_if(is_real && is_wide, static_cast<float *>(decode.output) + place, whole.mean);
    store_if(is_real && !is_wide, static_cast<uint16_t *>(decode.output) + place,
             uint16_t(decode.output_type == DTYPE_F16 ? as_f16 : as_bf16));
    store_if(decode.log_sums && column == 0, decode.log_sums + head,
             whole.log_sum <= NO_WEIGHT ? -INFINITY : whole.log_sum * LN_2);
}

// Merges the means at `place`, over all peers. All lanes of a warp call it, with places of one `head`. Those whose
// numbers are equal modulo `period` have the same place and poll two peers each, so there must be enough of them.
DEVICE WeighedMean receive_means(const Peers &team, unsigned place, unsigned head, int period) {
    const int first = 2 * (lane_id() >> (__ffs(period) - 1)), count = team.peers - first;
    const Outbox *outboxes = &team.outbox(first);
    uint64_t words[4];
    const bool arrived = receive(words, 2 * count, team.tag(), UINT32_MAX, [&](int i) {
        return i % 2 ? &outboxes[i / 2].means[place] : &outboxes[i / 2].log_sums[head];
    });
    __syncwarp();
    const auto number = [&](int i) { return __uint_as_float(data_of(words[i])); };
    const float log_sums[] = {count > 0 ? number(0) : -INFINITY, count > 1 ? number(2) : -INFINITY};
    const float largest =
        from_ordered_bits(__reduce_max_sync(ALL_LANES, ordered_bits(fmaxf(log_sums[0], log_sums[1]))));
    const float weights[] = {power_of_two(log_sums[0] - largest), power_of_two(log_sums[1] - largest)};
    float total = arrived ? weights[0] + weights[1] : NAN, value = fmaf(weights[0], number(1), weights[1] * number(3));
#pragma unroll 1
    for (int step = period; step < 32; step *= 2) {
        total += __shfl_xor_sync(ALL_LANES, total, step);
        value += __shfl_xor_sync(ALL_LANES, value, step);
    }
    return {__fdividef(value, total), largest + __log2f(total)};
}
