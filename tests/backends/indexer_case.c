#include "tests/backends/indexer_case.h"

#include <math.h>

IndexerRows start_rows(const char *what, IndexerRows shape) {
    start_case("%s: %s, %d rows, %d heads, dim %d, %d keys, top-k %d", what, dtype_name(shape.type), shape.rows,
               shape.heads, shape.dim, shape.keys, shape.top_k);
    shape.q = HOST_NEW(float, ((size_t)shape.rows * shape.heads * shape.dim));
    shape.k = HOST_NEW(float, ((size_t)shape.keys * shape.dim));
    shape.weights = HOST_NEW(float, ((size_t)shape.rows * shape.heads));
    shape.k_scale = HOST_NEW(float, shape.keys);
    shape.ks = HOST_NEW(int32_t, shape.rows);
    shape.ke = HOST_NEW(int32_t, shape.rows);
    for (int key = 0; key < shape.keys; key++) shape.k_scale[key] = 1;
    for (int row = 0; row < shape.rows; row++) shape.ke[row] = MAX(shape.keys - shape.rows + row + 1, 0);
    return shape;
}

void fill_structured(const IndexerRows *rows, int positive) {
    const size_t dim = (size_t)rows->dim, size = rows->heads * dim;
    const float *mean = draw_normal(dim), *heads = draw_normal(size), *strengths = draw_normal((size_t)rows->heads);
    const float *key_noise = draw_normal(rows->keys * dim), *query_noise = draw_normal(rows->rows * size);
    const float gain = rows->type == DTYPE_E4M3 ? 16 : 1;
    for (size_t key = 0; key < (size_t)rows->keys; key++) {
        rows->k_scale[key] = (1 + (float)draw_below(64) / 256) / gain;
        for (size_t d = 0; d < dim; d++)
            rows->k[key * dim + d] = gain * (mean[d] + 5 * key_noise[key * dim + d] / sqrtf((float)d + 1));
    }
    for (size_t head = 0; head < (size_t)rows->rows * rows->heads; head++) {
        const size_t own = head % rows->heads;
        const bool rises = (int)(own * 7 % rows->heads) < positive;
        rows->weights[head] = (rises ? 1.0F : -1.0F) * expf(strengths[own] / 2) / gain;
        for (size_t d = 0; d < dim; d++)
            rows->q[head * dim + d] =
                gain * (heads[own * dim + d] + 0.3F * query_noise[head * dim + d] + (rises ? 0 : 0.2F * mean[d]));
    }
}

void fill_independent(const IndexerRows *rows, float *(*draw)(size_t)) {
    const size_t heads = (size_t)rows->rows * rows->heads, keys = (size_t)rows->keys * rows->dim;
    dtype_to_float(DTYPE_F32, draw(heads * rows->dim), 0, heads * rows->dim, rows->q);
    dtype_to_float(DTYPE_F32, draw(keys), 0, keys, rows->k);
    dtype_to_float(DTYPE_F32, draw(heads), 0, heads, rows->weights);
    for (int key = 0; key < rows->keys; key++) rows->k_scale[key] = draw_below(2) ? 1 : 0.5F;
}

IndexerChunk place_rows(Backend *backend, const IndexerRows *rows) {
    const size_t heads = (size_t)rows->rows * rows->heads;
    return (IndexerChunk){
        .type = rows->type,
        .rows = rows->rows,
        .heads = rows->heads,
        .dim = rows->dim,
        .keys = rows->keys,
        .top_k = rows->top_k,
        .q = uploaded_as(backend, rows->type, rows->q, heads * rows->dim),
        .k = uploaded_as(backend, rows->type, rows->k, (size_t)rows->keys * rows->dim),
        .weights = uploaded(backend, rows->weights, heads * sizeof(float)),
        .k_scale = uploaded(backend, rows->k_scale, rows->keys * sizeof(float)),
        .ks = uploaded(backend, rows->ks, rows->rows * sizeof(int32_t)),
        .ke = uploaded(backend, rows->ke, rows->rows * sizeof(int32_t)),
        .decode = rows->decode,
    };
}

int32_t *select_fully(Backend *backend, const IndexerChunk *chunk) {
    const size_t count = (size_t)chunk->rows * chunk->top_k;
    int32_t *ids = OUTPUT_NEW(backend, int32_t, count);
    assert_ok(backend->indexer->select_full(backend, chunk, ids, &test_error));
    return downloaded(backend, ids, count * sizeof *ids);
}

int32_t *select_screening(const IndexerChunk *chunk, const Screening *screening, ScreenReport *report) {
    const size_t count = (size_t)chunk->rows * chunk->top_k;
    int32_t *ids = OUTPUT_NEW(tested, int32_t, count);
    assert_ok(tested->indexer->select_screened(tested, chunk, screening, ids, report, &test_error));
    return downloaded(tested, ids, count * sizeof *ids);
}

Screening usual_screening(const IndexerChunk *chunk) {
    return (Screening){
        .threshold = THRESHOLD_SAMPLE,
        .seed_keys = 4 * chunk->top_k,
        .retained = chunk->heads >= 8 ? chunk->heads / 2 - 2 : chunk->heads / 2,
        .form = tested->indexer->fastest_form,
        .capacity = MAX(4 * chunk->top_k, 1024),
    };
}

bool vary_screening(const IndexerChunk *chunk, int number, Screening *screening) {
    Screening s = usual_screening(chunk);
    switch (number) {
    case 0: break;
    case 1: s.retained = chunk->heads; break;
    case 2:
        s.threshold = THRESHOLD_SEEDS;
        s.form = FORM_RELU;
        break;
    case 3:
        s.certificate = CERTIFICATE_CENTERED;
        s.form = FORM_ABS;
        break;
    case 4:
        s.certificate = CERTIFICATE_CENTERED, s.form = FORM_RELU, s.allowance = ALLOWANCE_TRIANGLE,
        s.retained = chunk->heads / 5;
        break;
    case 5:
        s.support = SUPPORT_ALL;
        s.allowance = ALLOWANCE_TRIANGLE;
        s.form = FORM_ABS;
        s.dense_writeback = true;
        break;
    case 6:
        s.support = SUPPORT_NONE;
        s.retained = chunk->heads - 1;
        s.capacity = chunk->top_k;
        break;
    case 7:
        s.retained = 0;
        s.threshold = THRESHOLD_SEEDS;
        s.seed_keys = chunk->top_k / 2;
        break;
    case 8:
        s.retained -= chunk->heads / 16;
        s.form = FORM_ABS;
        break;
    default: return false;
    }
    vary_case("(screening %d: threshold %d, %d retained, certificate %d, form %d)", number, s.threshold, s.retained,
              s.certificate, s.form);
    *screening = s;
    return true;
}

int64_t count_low_bounds(const IndexerChunk *chunk, const Screening *screening, int rows) {
    const size_t size = (size_t)rows * chunk->keys;
    float *scores = HOST_NEW(float, size), *bounds = HOST_NEW(float, size);
    const int32_t *ks = downloaded(tested, chunk->ks, rows * sizeof *ks);
    const int32_t *ke = downloaded(tested, chunk->ke, rows * sizeof *ke);
    assert_ok(tested->indexer->inspect_rows(tested, chunk, screening, 0, rows, scores, bounds, &test_error));
    int64_t low = 0;
    for (int row = 0; row < rows; row++)
        for (size_t i = (size_t)row * chunk->keys + ks[row]; i < (size_t)row * chunk->keys + ke[row]; i++) {
            if (!(bounds[i] < scores[i])) continue;
            if (low++ == 0 && !screening->skip_rounding)
                print_error("row %d, key %zu: the bound %.9g is below the score %.9g\n", row, i % chunk->keys,
                            bounds[i], scores[i]);
        }
    return low;
}

void assert_screenings_exact(const IndexerChunk *chunk, int32_t *expected) {
    int32_t *full = select_fully(tested, chunk);
    if (expected) assert_same_lists(full, expected, chunk->rows, chunk->top_k);
    Screening screening;
    for (int number = 0; vary_screening(chunk, number, &screening); number++) {
        ScreenReport report = {0};
        assert_same_lists(select_screening(chunk, &screening, number % 2 ? &report : NULL), full, chunk->rows,
                          chunk->top_k);
        if (screening.retained < chunk->heads)
            assert_int_equal(count_low_bounds(chunk, &screening, tested_is_gpu() ? chunk->rows : MIN(chunk->rows, 2)),
                             0);
    }
}
