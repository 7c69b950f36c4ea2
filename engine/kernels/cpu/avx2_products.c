// The three matrix products of primitives.h in AVX2: indexer scores, products of rows with rows, and weighted sums of
// rows. Each works on a small block of its result and keeps eight or more sums in registers, which hides the latency of
// a fused multiply-add.
#include "engine/kernels/cpu/avx2.h"

#ifdef __x86_64__
enum { SCORED_KEYS = 6 };

// Each lane holds one head, and a key's channels are broadcast to all lanes. So the keys need not be adjacent, and a
// key's score does not depend on its place in the block.
AVX2_BLOCK void score_block(const HeadSet *set, int first, int halves, const float *const keys[SCORED_KEYS],
                            __m256 totals[8]) {
    const float *rows = set->rows + head_set_place(set, first, 0);
    __m256 products[SCORED_KEYS][2];
    UNROLLED (i, SCORED_KEYS) products[i][0] = products[i][1] = _mm256_setzero_ps();
#pragma GCC unroll 2
    for (size_t d = 0; d < (size_t)set->dim; d++, rows += HEAD_LANES) {
        const __m256 heads[] = {_mm256_load_ps(rows), _mm256_load_ps(rows + 8)};
        UNROLLED (i, SCORED_KEYS) {
            const __m256 channel = _mm256_broadcast_ss(keys[i] + d);
            UNROLLED (half, halves) products[i][half] = _mm256_fmadd_ps(heads[half], channel, products[i][half]);
        }
    }
    UNROLLED (half, halves) {
        const __m256 weights = _mm256_load_ps(set->weights + first + 8 * half);
        const __m256 floors = _mm256_load_ps(set->floors + first + 8 * half);
        UNROLLED (i, SCORED_KEYS)
            totals[i] = _mm256_fmadd_ps(weights, _mm256_max_ps(products[i][half], floors), totals[i]);
    }
}

AVX2 void avx2_score_heads(const HeadSet *set, const float *keys, const int32_t *places, int count, float *sums) {
    for (int start = 0; start < count; start += SCORED_KEYS) {
        const float *rows[SCORED_KEYS];
        __m256 totals[8];
        UNROLLED (i, SCORED_KEYS) rows[i] = keys + (size_t)places[MIN(start + i, count - 1)] * set->dim;
        UNROLLED (i, 8) totals[i] = _mm256_setzero_ps();
        int first = 0;
        for (; first + 8 < set->count; first += HEAD_LANES) score_block(set, first, 2, rows, totals);
        if (first < set->count) score_block(set, first, 1, rows, totals);
        if (start + 8 <= count)
            _mm256_storeu_ps(sums + start, sum_each(totals));
        else
            _mm256_maskstore_ps(sums + start, first_lanes(count - start), sum_each(totals));
    }
}

// Multiplies `height` rows of a with 8 / height rows of b. A row past the end of either repeats the last one, and its
// products are not stored.
AVX2_BLOCK void multiply_block(int height, const float *a, int a_count, const float *b, int b_count, int dim,
                               float *products, int pitch) {
    const int width = 8 / height;
    const float *left[8], *right[8];
    __m256 sums[8];
    UNROLLED (i, 8) {
        left[i] = a + (size_t)MIN(i / width, a_count - 1) * dim;
        right[i] = b + (size_t)MIN(i % width, b_count - 1) * dim;
        sums[i] = _mm256_setzero_ps();
    }
    size_t d = 0;
    for (; d + 8 <= (size_t)dim; d += 8) {
        UNROLLED (i, 8) sums[i] = _mm256_fmadd_ps(_mm256_loadu_ps(left[i] + d), _mm256_loadu_ps(right[i] + d), sums[i]);
    }
    if (d < (size_t)dim) {
        const __m256i lanes = first_lanes(dim % 8);
        UNROLLED (i, 8)
            sums[i] = _mm256_fmadd_ps(_mm256_maskload_ps(left[i] + d, lanes), _mm256_maskload_ps(right[i] + d, lanes),
                                      sums[i]);
    }
    float results[8];
    _mm256_storeu_ps(results, sum_each(sums));
    UNROLLED (i, 8) {
        if (i / width < a_count && i % width < b_count) products[(size_t)(i / width) * pitch + i % width] = results[i];
    }
}

AVX2 void avx2_multiply(const float *a, int a_count, const float *b, int b_count, int dim, float *products, int pitch) {
    for (; a_count > 0; a_count -= 4, a += (size_t)4 * dim, products += (size_t)4 * pitch) {
        const int width = a_count > 2 ? 2 : a_count == 2 ? 4 : 8;
        for (int j = 0; j < b_count; j += width) {
            const float *right = b + (size_t)j * dim;
            if (width == 2) multiply_block(4, a, a_count, right, b_count - j, dim, products + j, pitch);
            if (width == 4) multiply_block(2, a, a_count, right, b_count - j, dim, products + j, pitch);
            if (width == 8) multiply_block(1, a, a_count, right, b_count - j, dim, products + j, pitch);
        }
        if (a_count <= 4) break;
    }
}

// Updates a block of `height` sums that is `vectors` times eight columns wide. With `masked`, the block is one vector
// wide and only its `lanes` are read and written.
AVX2_BLOCK void accumulate_block(int height, int vectors, bool masked, __m256i lanes, const float *weights, int pitch,
                                 const float *rows, int count, int dim, float *sums) {
    __m256 totals[8];
    UNROLLED (i, height * vectors) {
        const float *sum = sums + (size_t)(i / vectors) * dim + i % vectors * 8;
        totals[i] = masked ? _mm256_maskload_ps(sum, lanes) : _mm256_loadu_ps(sum);
    }
    for (size_t j = 0; j < (size_t)count; j++) {
        UNROLLED (i, height * vectors) {
            const float *row = rows + j * dim + i % vectors * 8;
            const __m256 weight = _mm256_set1_ps(weights[(size_t)(i / vectors) * pitch + j]);
            totals[i] =
                _mm256_fmadd_ps(weight, masked ? _mm256_maskload_ps(row, lanes) : _mm256_loadu_ps(row), totals[i]);
        }
    }
    UNROLLED (i, height * vectors) {
        float *sum = sums + (size_t)(i / vectors) * dim + i % vectors * 8;
        if (masked)
            _mm256_maskstore_ps(sum, lanes, totals[i]);
        else
            _mm256_storeu_ps(sum, totals[i]);
    }
}

AVX2_BLOCK void accumulate_rows(int height, const float *weights, int pitch, const float *rows, int count, int dim,
                                float *sums) {
    const int vectors = 8 / height;
    int d = 0;
    for (; d + 8 * vectors <= dim; d += 8 * vectors)
        accumulate_block(height, vectors, false, first_lanes(8), weights, pitch, rows + d, count, dim, sums + d);
    for (; d < dim; d += 8)
        accumulate_block(height, 1, true, first_lanes(dim - d), weights, pitch, rows + d, count, dim, sums + d);
}

AVX2 void avx2_accumulate(const float *weights, int pitch, const float *rows, int count, int dim, float *sums,
                          int sum_count) {
    size_t i = 0;
    for (; i + 4 <= (size_t)sum_count; i += 4)
        accumulate_rows(4, weights + i * pitch, pitch, rows, count, dim, sums + i * dim);
    for (; i + 2 <= (size_t)sum_count; i += 2)
        accumulate_rows(2, weights + i * pitch, pitch, rows, count, dim, sums + i * dim);
    if (i < (size_t)sum_count) accumulate_rows(1, weights + i * pitch, pitch, rows, count, dim, sums + i * dim);
}
#endif
