// The inner loops of primitives.h in plain C, for processors without AVX2. They are written so that a compiler can
// vectorise them.
#include "engine/kernels/cpu/kernels.h"
#include "engine/kernels/cpu/planes.h"
#include "engine/kernels/host/select.h"

static void score_heads(const HeadSet *set, const float *keys, const int32_t *places, int count, float *sums) {
    for (int i = 0; i < count; i++) {
        const float *key = keys + (size_t)places[i] * set->dim;
        sums[i] = 0;
        for (int first = 0; first < set->count; first += HEAD_LANES) {
            const float *rows = set->rows + head_set_place(set, first, 0), *floors = set->floors + first;
            float products[HEAD_LANES] = {0};
            for (int d = 0; d < set->dim; d++) {
#pragma GCC unroll 16
                for (int lane = 0; lane < HEAD_LANES; lane++) products[lane] += rows[d * HEAD_LANES + lane] * key[d];
            }
            for (int lane = 0; lane < HEAD_LANES; lane++)
                sums[i] += set->weights[first + lane] * MAX(products[lane], floors[lane]);
        }
    }
}

static void multiply(const float *a, int a_count, const float *b, int b_count, int dim, float *products, int pitch) {
    for (int i = 0; i < a_count; i++)
        for (int j = 0; j < b_count; j++) {
            const float *left = a + (size_t)i * dim, *right = b + (size_t)j * dim;
            float sum = 0;
#pragma omp simd reduction(+ : sum)
            for (int d = 0; d < dim; d++) sum += left[d] * right[d];
            products[(size_t)i * pitch + j] = sum;
        }
}

static void accumulate(const float *weights, int pitch, const float *rows, int count, int dim, float *sums,
                       int sum_count) {
    for (int i = 0; i < sum_count; i++)
        for (int j = 0; j < count; j++) {
            const float weight = weights[(size_t)i * pitch + j], *row = rows + (size_t)j * dim;
            float *sum = sums + (size_t)i * dim;
#pragma omp simd
            for (int d = 0; d < dim; d++) sum[d] += weight * row[d];
        }
}

static float exponentiate(float *values, int count, float top) {
    float sum = 0;
    for (int i = 0; i < count; i++) sum += values[i] = expf(values[i] - top);
    return sum;
}

static void scan_tables(const ScanQueries *queries, const uint8_t *blocks, int count, float *scores) {
    for (int i = 0; i < queries->count; i++) {
        const ScanQuery *query = &queries->queries[i];
        int16_t by_byte[MOST_BITS / 8][256];
        for (int byte = 0; byte < queries->bytes; byte++) {
            const NibbleTable *first = &query->tables[2 * byte], *second = first + 1;
            for (int value = 0; value < 256; value++)
                by_byte[byte][value] = (int16_t)(32 * (first->high[value % 16] + second->high[value / 16]) +
                                                 first->low[value % 16] + second->low[value / 16]);
        }
        for (int key = 0; key < count * CODE_BLOCK; key++) {
            const uint8_t *code = blocks + (size_t)(key / CODE_BLOCK) * queries->bytes * CODE_BLOCK + key % CODE_BLOCK;
            int sum = 0;
            for (int byte = 0; byte < queries->bytes; byte++) sum += by_byte[byte][code[byte * CODE_BLOCK]];
            scores[key] = combine_score(queries->summed ? GROUP_SUM : GROUP_MAX, i, scores[key],
                                        (float)(2 * sum - query->total + query->offset));
        }
    }
}

static void scan_planes(const ScanQueries *queries, const uint8_t *blocks, int count, float *scores) {
    scan_by_planes(queries, blocks, count, scores);
}

const Primitives PORTABLE_PRIMITIVES = {
    .widen = dtype_to_float,
    .score_heads = score_heads,
    .collect = collect_plainly,
    .multiply = multiply,
    .accumulate = accumulate,
    .exponentiate = exponentiate,
    .scan_tables = scan_tables,
    .scan_planes = scan_planes,
};
