// The inner loops of primitives.h in AVX2: conversion to fp32, collecting high scores, the exponential, and the scan of
// binary codes. The matrix products are in avx2_products.c.
#include "engine/kernels/cpu/avx2.h"

#include "engine/kernels/cpu/planes.h"
#include "engine/kernels/host/select.h"

#ifdef __x86_64__
#include <cpuid.h>

enum { LONG_RUN = 256, BYTES_AHEAD = 4096 };

AVX2_BLOCK __m256 widen_eight(DType type, const char *from) {
    if (type == DTYPE_E4M3) {
        // With its fields moved into those of an fp16, an FP8 number is 256 times too small.
        const __m128i shifted = _mm_slli_epi16(_mm_cvtepi8_epi16(_mm_loadl_epi64((const void *)from)), 7);
        return _mm256_mul_ps(_mm256_cvtph_ps(_mm_andnot_si128(_mm_set1_epi16(0x4000), shifted)), _mm256_set1_ps(256));
    }
    const __m128i halves = _mm_loadu_si128((const void *)from);
    return type == DTYPE_F16 ? _mm256_cvtph_ps(halves)
                             : _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
}

// A long run is a tile of consecutive rows. Prefetching past its end loads the next tile while the caller multiplies
// this one.
AVX2_BLOCK size_t widen_most(DType type, size_t size, const char *from, size_t count, float *to) {
    size_t done = 0;
    for (; done + 32 <= count; done += 32) {
        if (count > LONG_RUN) __builtin_prefetch(from + done * size + BYTES_AHEAD);
        UNROLLED (i, 4) _mm256_storeu_ps(to + done + 8 * i, widen_eight(type, from + (done + 8 * i) * size));
    }
    for (; done + 8 <= count; done += 8) _mm256_storeu_ps(to + done, widen_eight(type, from + done * size));
    return done;
}

AVX2 static void widen(DType type, const void *from, size_t first, size_t count, float *to) {
    const char *bytes = from;
    size_t done = 0;
    if (type == DTYPE_BF16) done = widen_most(DTYPE_BF16, 2, bytes + 2 * first, count, to);
    if (type == DTYPE_F16) done = widen_most(DTYPE_F16, 2, bytes + 2 * first, count, to);
    if (type == DTYPE_E4M3) done = widen_most(DTYPE_E4M3, 1, bytes + first, count, to);
    if (done < count) dtype_to_float(type, from, first + done, count - done, to + done);
}

AVX2 static int collect(const float *scores, int first, int end, float threshold, Rank *ranks) {
    const __m256 least = _mm256_set1_ps(threshold);
    int count = 0;
    for (; end - first >= 64; first += 64) {
        uint64_t passed = 0;
        UNROLLED (i, 8) {
            passed |=
                (uint64_t)_mm256_movemask_ps(_mm256_cmp_ps(_mm256_loadu_ps(scores + first + 8 * i), least, _CMP_NLT_UQ))
                << 8 * i;
        }
        for (; passed; passed &= passed - 1) {
            const int key = first + __builtin_ctzll(passed);
            ranks[count++] = rank_of(scores[key], key);
        }
    }
    return count + collect_plainly(scores, first, end, threshold, ranks + count);
}

// exp(x) = 2^n exp(r) with |r| <= ln(2) / 2, where six terms of the series are right to 1.2e-7. Below -69 it gives 0:
// such a weight cannot change an fp32 sum, and its products would be slow subnormals.
AVX2_BLOCK __m256 exponential(__m256 x) {
    static const float TERMS[] = {1 / 120.0F, 1 / 24.0F, 1 / 6.0F, 0.5F, 1, 1};
    const __m256 n = _mm256_round_ps(_mm256_mul_ps(x, _mm256_set1_ps((float)M_LOG2E)),
                                     _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
    const __m256 r = _mm256_fnmadd_ps(n, _mm256_set1_ps((float)M_LN2), x);
    __m256 series = _mm256_set1_ps(1 / 720.0F);
    UNROLLED (i, COUNT_OF(TERMS)) series = _mm256_fmadd_ps(series, r, _mm256_set1_ps(TERMS[i]));
    const __m256i power = _mm256_slli_epi32(_mm256_add_epi32(_mm256_cvtps_epi32(n), _mm256_set1_epi32(127)), 23);
    return _mm256_andnot_ps(_mm256_cmp_ps(x, _mm256_set1_ps(-69), _CMP_LT_OQ),
                            _mm256_mul_ps(series, _mm256_castsi256_ps(power)));
}

AVX2 static float exponentiate(float *values, int count, float top) {
    __m256 sums[8] = {0};
    int i = 0;
    for (; i + 8 <= count; i += 8) {
        const __m256 powers = exponential(_mm256_sub_ps(_mm256_loadu_ps(values + i), _mm256_set1_ps(top)));
        _mm256_storeu_ps(values + i, powers);
        sums[0] = _mm256_add_ps(sums[0], powers);
    }
    float sum = _mm256_cvtss_f32(sum_each(sums));
    for (; i < count; i++) sum += values[i] = expf(values[i] - top);
    return sum;
}

AVX2_BLOCK __m256i look_up(const uint8_t table[16], __m256i nibbles) {
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table)), nibbles);
}

// Scores a block of 32 keys for one query. The scores are 16-bit lanes: those of the even keys in scores[0], and those
// of the odd keys in scores[1]. One byte shuffle looks up four bits of all 32 codes in a table, and eight such lookups
// can be added without overflowing a byte.
AVX2_BLOCK void scan_query(const ScanQuery *query, const __m256i *nibbles, int count, __m256i scores[2]) {
    __m256i even = _mm256_setzero_si256(), odd = even;
    for (int first = 0; first < count; first += 8) {
        __m256i low = _mm256_setzero_si256(), high = low;
        UNROLLED (i, 8) {
            low = _mm256_add_epi8(low, look_up(query->tables[first + i].low, nibbles[first + i]));
            high = _mm256_add_epi8(high, look_up(query->tables[first + i].high, nibbles[first + i]));
        }
        even = _mm256_add_epi16(even, _mm256_add_epi16(low, _mm256_slli_epi16(high, 5)));
        odd = _mm256_add_epi16(
            odd, _mm256_add_epi16(_mm256_srli_epi16(low, 8), _mm256_slli_epi16(_mm256_srli_epi16(high, 8), 5)));
    }
    even = _mm256_sub_epi16(even, _mm256_slli_epi16(odd, 8)); // the odd bytes were added in too
    const __m256i total = _mm256_set1_epi16((short)query->total);
    // Saturation is harmless. One query of the group has no offset, and its score is then the larger one.
    const __m256i offset = _mm256_set1_epi16((short)query->offset);
    scores[0] = _mm256_adds_epi16(_mm256_sub_epi16(_mm256_add_epi16(even, even), total), offset);
    scores[1] = _mm256_adds_epi16(_mm256_sub_epi16(_mm256_add_epi16(odd, odd), total), offset);
}

AVX2_BLOCK void store_scores(const __m256i scores[2], bool added, float *to) {
    const __m256i first = _mm256_unpacklo_epi16(scores[0], scores[1]);
    const __m256i second = _mm256_unpackhi_epi16(scores[0], scores[1]);
    const __m128i eights[] = {_mm256_castsi256_si128(first), _mm256_castsi256_si128(second),
                              _mm256_extracti128_si256(first, 1), _mm256_extracti128_si256(second, 1)};
    UNROLLED (i, 4) {
        const __m256 floats = _mm256_cvtepi32_ps(_mm256_cvtepi16_epi32(eights[i]));
        _mm256_storeu_ps(to + 8 * i, added ? _mm256_add_ps(floats, _mm256_loadu_ps(to + 8 * i)) : floats);
    }
}

AVX2 static void scan_tables(const ScanQueries *queries, const uint8_t *blocks, int count, float *scores) {
    const int padded = ROUND_UP(2 * queries->bytes, 8); // the tables past the code's end are zero
    const __m256i low_half = _mm256_set1_epi8(15);
    __m256i nibbles[MOST_BITS / 4] = {0};
    for (int block = 0; block < count; block++, scores += CODE_BLOCK) {
        for (int byte = 0; byte < queries->bytes; byte++, blocks += CODE_BLOCK) {
            const __m256i bytes = _mm256_loadu_si256((const void *)blocks);
            __builtin_prefetch(blocks + BYTES_AHEAD / 2);
            nibbles[2 * byte] = _mm256_and_si256(bytes, low_half);
            nibbles[2 * byte + 1] = _mm256_and_si256(_mm256_srli_epi16(bytes, 4), low_half);
        }
        UNROLLED (line, 2) __builtin_prefetch(scores + 8 * CODE_BLOCK + 16 * line, 1);
        __m256i best[] = {_mm256_set1_epi16(INT16_MIN), _mm256_set1_epi16(INT16_MIN)};
        for (int i = 0; i < queries->count; i++) {
            __m256i own[2];
            scan_query(&queries->queries[i], nibbles, padded, own);
            if (queries->summed) store_scores(own, i > 0, scores);
            best[0] = _mm256_max_epi16(best[0], own[0]);
            best[1] = _mm256_max_epi16(best[1], own[1]);
        }
        if (!queries->summed) store_scores(best, false, scores);
    }
}

AVX2 static void scan_planes(const ScanQueries *queries, const uint8_t *blocks, int count, float *scores) {
    scan_by_planes(queries, blocks, count, scores);
}

const Primitives *avx2_primitives(void) {
    static const Primitives PRIMITIVES = {
        .widen = widen,
        .score_heads = avx2_score_heads,
        .collect = collect,
        .multiply = avx2_multiply,
        .accumulate = avx2_accumulate,
        .exponentiate = exponentiate,
        .scan_tables = scan_tables,
        .scan_planes = scan_planes,
    };
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    const bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C;
    return has_f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi")
               ? &PRIMITIVES
               : NULL;
}
#else
const Primitives *avx2_primitives(void) {
    return NULL;
}
#endif
