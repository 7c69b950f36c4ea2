// Only functions marked AVX2 use these instructions, so the rest of the program runs on any x86-64 processor.
#pragma once

#include "engine/kernels/cpu/kernels.h"

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,fma,f16c,popcnt,bmi")))

// Marks a function whose loop counts are constants at each call. Once it is inlined and unrolled, its arrays live in
// registers.
#define AVX2_BLOCK AVX2 __attribute__((always_inline)) static inline
#define UNROLLED(i, count) _Pragma("GCC unroll 8") for (int(i) = 0; (i) < (count); (i)++)

// All ones in the first `count` lanes.
AVX2_BLOCK __m256i first_lanes(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

// Lane i is the sum of vectors[i], always added in the same order.
AVX2_BLOCK __m256 sum_each(const __m256 vectors[8]) {
    const __m256 first = _mm256_hadd_ps(_mm256_hadd_ps(vectors[0], vectors[1]), _mm256_hadd_ps(vectors[2], vectors[3]));
    const __m256 second =
        _mm256_hadd_ps(_mm256_hadd_ps(vectors[4], vectors[5]), _mm256_hadd_ps(vectors[6], vectors[7]));
    return _mm256_add_ps(_mm256_permute2f128_ps(first, second, 0x20), _mm256_permute2f128_ps(first, second, 0x31));
}

void avx2_score_heads(const HeadSet *set, const float *keys, const int32_t *places, int count, float *sums);
void avx2_multiply(const float *a, int a_count, const float *b, int b_count, int dim, float *products, int pitch);
void avx2_accumulate(const float *weights, int pitch, const float *rows, int count, int dim, float *sums,
                     int sum_count);
#endif
