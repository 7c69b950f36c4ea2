// Counter-based random numbers and the few vector operations that generators need. A draw is a function of its key
// alone, and keys branch like folders: noise_key(noise_key(seed, KEYS), row).
#pragma once

#include <math.h>
#include <stdint.h>

// SplitMix64's finaliser.
static inline uint64_t noise_key(uint64_t parent, uint64_t branch) {
    uint64_t x = parent + (branch + 1) * UINT64_C(0x9E3779B97F4A7C15);
    x = (x ^ x >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    x = (x ^ x >> 27) * UINT64_C(0x94D049BB133111EB);
    return x ^ x >> 31;
}

static inline uint64_t noise_at(uint64_t parent, uint64_t branch, uint64_t item) {
    return noise_key(noise_key(parent, branch), item);
}

// Standard normal values, each the sum of four random bytes: the tails end at 3.45, and no libm call is made.
static inline void noise_fill(uint64_t key, int count, float *restrict to) {
    const uint32_t low = (uint32_t)key, high = (uint32_t)(key >> 32);
#pragma omp simd
    for (int i = 0; i < count; i++) {
        uint32_t x = low + (uint32_t)i * 0x9E3779B9U;
        x = (x ^ x >> 16) * 0x7FEB352DU ^ high;
        x = (x ^ x >> 15) * 0x846CA68BU;
        x ^= x >> 16;
        const uint32_t pairs = (x & 0x00FF00FFU) + (x >> 8 & 0x00FF00FFU);
        to[i] = (float)((int32_t)((pairs & 0xFFFFU) + (pairs >> 16)) - 510) * (1 / 147.8005F);
    }
}

static inline float noise_normal(uint64_t key) {
    float value;
    noise_fill(key, 1, &value);
    return value;
}

static inline float vector_dot(const float *a, const float *b, int count) {
    float sum = 0;
    for (int i = 0; i < count; i++) sum += a[i] * b[i];
    return sum;
}

static inline void vector_add(float *restrict to, float factor, const float *restrict from, int count) {
#pragma omp simd
    for (int i = 0; i < count; i++) to[i] += factor * from[i];
}

static inline void vector_scale(float *vector, float factor, int count) {
#pragma omp simd
    for (int i = 0; i < count; i++) vector[i] *= factor;
}

static inline void vector_multiply(float *restrict to, const float *restrict by, int count) {
#pragma omp simd
    for (int i = 0; i < count; i++) to[i] *= by[i];
}

static inline void vector_set_norm(float *vector, float norm, int count) {
    vector_scale(vector, norm / sqrtf(vector_dot(vector, vector, count) + 1e-30F), count);
}

// Moves the vector along `direction` until their product is `product`.
static inline void vector_set_product(float *vector, const float *direction, float product, int count) {
    const float missing = product - vector_dot(vector, direction, count);
    vector_add(vector, missing / (vector_dot(direction, direction, count) + 1e-30F), direction, count);
}

// The deviation of a query's product with noise whose channels have the deviations `spectrum`.
static inline float vector_deviation(const float *query, const float *spectrum, int count) {
    float sum = 1e-30F;
    for (int i = 0; i < count; i++) sum += query[i] * spectrum[i] * query[i] * spectrum[i];
    return sqrtf(sum);
}
