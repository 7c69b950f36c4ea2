// DoSA's promise: whatever the data and the screening, no bound is below its score and no ID differs.
#include <math.h>
#include <string.h>

#include "tests/backends/indexer_case.h"

// The GPU gets enough rows and keys to fill its tiles; a CPU gets what it can do quickly.
static IndexerRows fp8_shape(int heads) {
    return tested_is_gpu()
               ? (IndexerRows){.type = DTYPE_E4M3, .rows = 77, .heads = heads, .dim = 128, .keys = 9001, .top_k = 128}
               : (IndexerRows){.type = DTYPE_E4M3, .rows = 2, .heads = heads, .dim = 128, .keys = 600, .top_k = 16};
}

static void assert_rows_exact(const IndexerRows *rows) {
    const IndexerChunk chunk = place_rows(tested, rows);
    assert_screenings_exact(&chunk, NULL);
}

static void screening_is_exact_on_every_shape(void) {
    const IndexerRows shapes[] = {
        fp8_shape(32),
        fp8_shape(64),
        {DTYPE_E4M3, 1, 32, 128, 4100, 2048},
        {DTYPE_E4M3, 9, 16, 64, 700, 33},
        {DTYPE_BF16, 2, 32, 128, 500, 50},
        {DTYPE_F16, 37, 5, 80, 300, 16},
        {DTYPE_F32, 70, 3, 7, 60, 8},
    };
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        const IndexerRows rows = start_rows("structured", shapes[i]);
        fill_structured(&rows, CEIL_DIV(rows.heads, 3));
        assert_rows_exact(&rows);
    }
}

static void screening_is_exact_for_any_weights(void) {
    static const char *const NAMES[] = {"all negative", "half positive", "all positive", "all zero", "independent"};
    for (int kind = 0; kind < COUNT_OF(NAMES); kind++) {
        const IndexerRows rows = start_rows(NAMES[kind], fp8_shape(32));
        fill_structured(&rows, 16 * kind);
        if (kind == 3) memset(rows.weights, 0, (size_t)rows.rows * rows.heads * sizeof(float));
        if (kind == 4) fill_independent(&rows, draw_normal);
        assert_rows_exact(&rows);
    }
}

// Three requests end to end, one of them shorter than top-k, with a window, an empty row and a zero query among them.
static void screening_is_exact_on_packed_rows(void) {
    const IndexerRows shapes[] = {{DTYPE_E4M3, tested_is_gpu() ? 100 : 9, 32, 128, tested_is_gpu() ? 12000 : 900, 32},
                                  {DTYPE_F32, 100, 6, 16, 900, 32}};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        const IndexerRows rows = start_rows("packed", shapes[i]);
        fill_structured(&rows, rows.heads / 3);
        const int starts[] = {0, rows.keys / 3 + 1, rows.keys / 3 + 20, rows.keys};
        for (int row = 0; row < rows.rows; row++) {
            const int request = 3 * row / rows.rows;
            rows.ke[row] = starts[request + 1] - (rows.rows - row) % 17;
            rows.ks[row] = request == 2 ? rows.ke[row] - rows.keys / 2 : starts[request];
        }
        rows.ks[1] = rows.ke[1];
        memset(rows.q, 0, (size_t)rows.heads * rows.dim * sizeof(float));
        assert_rows_exact(&rows);
    }
}

static void decode_is_exact_with_and_without_the_last_winners(void) {
    for (int requests = 1; requests <= 4; requests += 3) {
        const int keys = tested_is_gpu() ? 20001 : 500;
        const IndexerRows rows = start_rows("decode", (IndexerRows){.type = DTYPE_E4M3,
                                                                    .rows = requests,
                                                                    .heads = requests > 1 ? 32 : 64,
                                                                    .dim = 128,
                                                                    .keys = requests * keys,
                                                                    .top_k = keys / 40,
                                                                    .decode = true});
        fill_structured(&rows, rows.heads / 3);
        for (int row = 0; row < requests; row++) {
            rows.ks[row] = row * keys;
            rows.ke[row] = (row + 1) * keys - 1 - 50 * row;
        }
        const IndexerChunk before = place_rows(tested, &rows);
        const int32_t *winners =
            uploaded(tested, select_fully(tested, &before), (size_t)requests * rows.top_k * sizeof(int32_t));
        for (int row = 0; row < requests; row++) {
            rows.ke[row]++;
            rows.weights[row * rows.heads] *= 2;
        }
        const IndexerChunk chunk = place_rows(tested, &rows);
        assert_screenings_exact(&chunk, NULL);
        for (int number = 0; number < 2; number++) {
            Screening screening;
            vary_screening(&chunk, number, &screening);
            screening.threshold = THRESHOLD_SEEDS, screening.known = winners, screening.known_count = rows.top_k,
            screening.capacity = rows.keys;
            ScreenReport report = {0};
            assert_same_lists(select_screening(&chunk, &screening, &report), select_fully(tested, &chunk), requests,
                              rows.top_k);
            assert_int_equal(report.recoveries, 0);
        }
    }
}

static void screening_rejects_most_keys_and_says_so(void) {
    const IndexerRows rows = start_rows("structured", (IndexerRows){.type = DTYPE_E4M3,
                                                                    .rows = tested_is_gpu() ? 64 : 3,
                                                                    .heads = 32,
                                                                    .dim = 128,
                                                                    .keys = tested_is_gpu() ? 32768 : 8192,
                                                                    .top_k = 64});
    fill_structured(&rows, 11);
    const IndexerChunk chunk = place_rows(tested, &rows);
    Screening screening = usual_screening(&chunk);
    ScreenReport report = {.thresholds = HOST_NEW(float, rows.rows), .row_survival = HOST_NEW(float, rows.rows)};
    select_screening(&chunk, &screening, &report);
    double visible = 0, mean = 0;
    for (int row = 0; row < rows.rows; row++) {
        visible += rows.ke[row];
        mean += report.row_survival[row] / (double)rows.rows;
    }
    const double survival = (double)report.survivors / (double)report.pairs;
    assert_near((double)report.pairs, visible, 0);
    assert_near(survival, 0.25, 0.245);
    assert_near(mean, survival, 0.01);
    assert_true(report.peak_candidates >= rows.top_k && isfinite(report.thresholds[0]) && report.workspace > 0);
    assert_int_equal(report.projected_rows, 0);

    ScreenForecast forecast;
    assert_ok(tested->indexer->forecast(tested, &chunk, &screening, &forecast, &test_error));
    assert_near(forecast.survival, survival, 0.03 + survival / 2);
    assert_true(forecast.redone < 0.1);

    screening.support = SUPPORT_NONE;
    screening.retained = 6;
    select_screening(&chunk, &screening, &report);
    assert_true(report.survivors > 0.6 * visible);
    assert_int_equal(report.projected_rows, rows.rows);
}

typedef enum { PLAIN, SPIKED, SUBNORMAL, TIED, PARALLEL, HAZARDS } Hazard;

// Every head of a row is the same but for the sign of its weight, so in exact arithmetic a bound has no slack at all.
static void make_parallel(const IndexerRows *rows) {
    const size_t dim = (size_t)rows->dim;
    for (size_t head = 0; head < (size_t)rows->rows * rows->heads; head++)
        memmove(rows->q + head * dim, rows->q + head / rows->heads * rows->heads * dim, dim * sizeof(float));
}

static void add_hazard(const IndexerRows *rows, Hazard hazard) {
    const size_t dim = (size_t)rows->dim, keys = rows->keys * dim, queries = (size_t)rows->rows * rows->heads * dim;
    const float tiny = rows->type == DTYPE_E4M3 ? 0x1p-12F : 0x1p-72F;
    for (size_t i = 0; i < keys; i++) {
        if (hazard == SPIKED) rows->k[i] = i % dim == 0 ? 448 : fabsf(rows->k[i]) / 4;
        if (hazard == SUBNORMAL) rows->k[i] *= tiny;
        if (hazard == TIED) {
            rows->k[i] = rows->k[i % (37 * dim)];
            rows->k_scale[i / dim] = 1;
        }
    }
    for (size_t i = 0; i < queries; i++) {
        if (hazard == SPIKED) rows->q[i] = i % dim == 0 ? 448 : fabsf(rows->q[i]) / 4;
        if (hazard == SUBNORMAL) rows->q[i] *= tiny;
    }
    if (hazard == PARALLEL) make_parallel(rows);
}

static void bounds_hold_on_hazardous_values(void) {
    static const char *const NAMES[] = {"plain", "one huge product", "subnormals", "ties", "parallel heads"};
    for (Hazard hazard = SPIKED; hazard < HAZARDS; hazard++)
        for (int narrow = 0; narrow < 2; narrow++) {
            const IndexerRows rows = start_rows(
                NAMES[hazard],
                narrow ? fp8_shape(32)
                       : (IndexerRows){.type = DTYPE_F32, .rows = 2, .heads = 12, .dim = 24, .keys = 500, .top_k = 16});
            fill_structured(&rows, hazard % 2 ? rows.heads / 3 : rows.heads * 2 / 3);
            add_hazard(&rows, hazard);
            assert_rows_exact(&rows);
        }
}

static void bounds_fail_without_the_rounding_allowance(void) {
    int64_t low = 0;
    for (Hazard hazard = SPIKED; hazard < HAZARDS; hazard += PARALLEL - SPIKED) {
        const IndexerRows rows = start_rows("no allowance", fp8_shape(32));
        fill_structured(&rows, 11);
        add_hazard(&rows, hazard);
        const IndexerChunk chunk = place_rows(tested, &rows);
        Screening screening = usual_screening(&chunk);
        assert_int_equal(count_low_bounds(&chunk, &screening, rows.rows), 0);
        screening.skip_rounding = true;
        low += count_low_bounds(&chunk, &screening, rows.rows);
    }
    assert_true(low > 0);
}

// On a GPU, 20 rounds of 800 rows by 65,536 keys are over a billion pairs.
static void bounds_hold_on_many_seeded_inputs(void) {
    for (int round = 0; round < 20; round++) {
        const int heads = round % 4 == 3 ? 64 : 32;
        const char name[] = {'r', 'o', 'u', 'n', 'd', ' ', (char)('a' + round), '\0'};
        const IndexerRows rows = start_rows(name, tested_is_gpu() ? (IndexerRows){.type = DTYPE_E4M3,
                                                                                  .rows = 800,
                                                                                  .heads = heads,
                                                                                  .dim = 128,
                                                                                  .keys = 65536,
                                                                                  .top_k = 512}
                                                                  : fp8_shape(heads));
        fill_structured(&rows, draw_below(heads * 2 / 3));
        add_hazard(&rows, (Hazard)(round % HAZARDS));
        const IndexerChunk chunk = place_rows(tested, &rows);
        Screening screening = usual_screening(&chunk);
        screening.retained -= round / 4 % 2 * heads / 16;
        screening.certificate = draw_below(2);
        screening.form = draw_below(2);
        screening.threshold = draw_below(2);
        assert_int_equal(count_low_bounds(&chunk, &screening, rows.rows), 0);
        assert_same_lists(select_screening(&chunk, &screening, NULL), select_fully(tested, &chunk), rows.rows,
                          rows.top_k);
    }
}

int main(int argc, char **argv) {
    static const KernelTest TESTS[] = {
        KERNEL_TEST(screening_is_exact_on_every_shape),
        KERNEL_TEST(screening_is_exact_for_any_weights),
        KERNEL_TEST(screening_is_exact_on_packed_rows),
        KERNEL_TEST(decode_is_exact_with_and_without_the_last_winners),
        KERNEL_TEST(screening_rejects_most_keys_and_says_so),
        KERNEL_TEST(bounds_hold_on_hazardous_values),
        KERNEL_TEST(bounds_fail_without_the_rounding_allowance),
        KERNEL_TEST(bounds_hold_on_many_seeded_inputs),
    };
    return run_kernel_tests(argc, argv, TESTS, COUNT_OF(TESTS));
}
