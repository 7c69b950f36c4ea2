// Logits, and how peers merge softmax-weighted means over parts of the keys.
#pragma once

#include "cuda/attention/team.cuh"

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

// The mean's last bits give way to the tag, which leaves it 15 significant ones.
DEVICE void send_mean(const Team &team, unsigned place, WeighedMean part) {
    const uint32_t rounded = (__float_as_uint(part.mean) + TAG_MASK / 2) & ~TAG_MASK;
    send(*team.partial(place, Team::peer()),
         uint64_t(__float_as_uint(part.log_sum)) << 32 | rounded | (team.epoch.merges & TAG_MASK));
}

DEVICE WeighedMean receive_means(const Team &team, unsigned place) {
    float largest = NO_WEIGHT, total = 0, value = 0;
#pragma unroll 1
    for (int first = 0; first < Team::peers(); first += Team::POLL_BATCH) {
        uint64_t words[Team::POLL_BATCH];
        const uint64_t nothing = uint64_t(__float_as_uint(-INFINITY)) << 32;
        receive(words, team.partial(place, first), 32, Team::peers() - first, team.epoch.merges, TAG_MASK, nothing);
        const auto log_sum = [&](int i) { return __uint_as_float(uint32_t(words[i] >> 32)); };
        const float before = largest;
#pragma unroll
        for (int i = 0; i < Team::POLL_BATCH; i++) largest = fmaxf(largest, log_sum(i));
        total *= power_of_two(before - largest);
        value *= power_of_two(before - largest);
#pragma unroll
        for (int i = 0; i < Team::POLL_BATCH; i++) {
            const float weight = power_of_two(log_sum(i) - largest);
            total += weight;
            value = fmaf(weight, __uint_as_float(uint32_t(words[i])), value);
        }
    }
    return {value / total, largest + __log2f(total)};
}
