// Full scoring against the reference, and the small inputs that break top-k selections.
#include <math.h>

#include "engine/base/linalg.h"
#include "engine/base/rank.h"
#include "tests/backends/indexer_case.h"

static const IndexerRows SHAPES[] = {
    {DTYPE_E4M3, 5, 32, 128, 3001, 128}, {DTYPE_E4M3, 3, 64, 128, 2100, 64}, {DTYPE_E4M3, 9, 16, 64, 700, 33},
    {DTYPE_BF16, 4, 32, 128, 900, 50},   {DTYPE_F16, 37, 5, 80, 300, 16},    {DTYPE_F32, 70, 3, 7, 60, 8},
};

static int32_t *count_from(int first, int count) {
    int32_t *keys = HOST_NEW(int32_t, count);
    for (int i = 0; i < count; i++) keys[i] = first + i;
    return keys;
}

// One head whose weight and query are 1, so that the first channel of a key is its score.
static IndexerRows start_scores(const char *what, int rows, int keys, int top_k) {
    const IndexerRows scored = start_rows(
        what, (IndexerRows){.type = DTYPE_F32, .rows = rows, .heads = 1, .dim = 4, .keys = keys, .top_k = top_k});
    for (int row = 0; row < rows; row++) scored.q[row * 4] = scored.weights[row] = 1;
    return scored;
}

// These products fit in 14 bits, so even FP8 tensor cores get them exactly.
static void full_equals_the_reference_on_exact_inputs(void) {
    for (int i = 0; i < COUNT_OF(SHAPES); i++) {
        const IndexerRows rows = start_rows("grid", SHAPES[i]);
        fill_independent(&rows, draw_grid);
        for (int row = 0; row < rows.rows; row += 2) rows.ks[row] = rows.ke[row] / 3;
        const IndexerChunk chunk = place_rows(tested, &rows), plain = place_rows(reference, &rows);
        assert_same_lists(select_fully(tested, &chunk), select_fully(reference, &plain), rows.rows, rows.top_k);
    }
}

static void check_row(const IndexerRows *rows, int row, const float *scores, int32_t *ids) {
    const double allowed = tested_is_gpu() && rows->type == DTYPE_E4M3 ? 0.015 : 1e-5;
    Rank *ranks = HOST_NEW(Rank, rows->keys);
    for (int key = 0; key < rows->ke[row]; key++) {
        const float *k = rows->k + (size_t)key * rows->dim;
        double score = 0, magnitude = 0;
        for (int head = row * rows->heads; head < (row + 1) * rows->heads; head++) {
            const float *q = rows->q + (size_t)head * rows->dim;
            score += rows->weights[head] * fmax(dot_floats(q, k, rows->dim), 0);
            magnitude += fabsf(rows->weights[head]) * sqrt(dot_floats(q, q, rows->dim) * dot_floats(k, k, rows->dim));
        }
        assert_near(scores[key], rows->k_scale[key] * score, allowed * rows->k_scale[key] * magnitude);
        ranks[key] = rank_of(scores[key], key);
    }
    ranks_sort(ranks, rows->ke[row]);
    int32_t *best = HOST_NEW(int32_t, rows->top_k);
    for (int i = 0; i < rows->top_k; i++) best[i] = i < rows->ke[row] ? rank_key(ranks[i]) : -1;
    assert_same_lists(ids, best, 1, rows->top_k);
}

static void round_values(DType type, float *values, size_t count) {
    dtype_to_float(type, uploaded_as(reference, type, values, count), 0, count, values);
}

static void scores_follow_the_formula_and_decide_the_selection(void) {
    for (int i = 0; i < COUNT_OF(SHAPES); i++) {
        const IndexerRows rows = start_rows("structured", SHAPES[i]);
        fill_structured(&rows, CEIL_DIV(rows.heads, 3));
        round_values(rows.type, rows.q, (size_t)rows.rows * rows.heads * rows.dim);
        round_values(rows.type, rows.k, (size_t)rows.keys * rows.dim);
        const IndexerChunk chunk = place_rows(tested, &rows);
        int32_t *ids = select_fully(tested, &chunk);
        float *scores = HOST_NEW(float, 2 * rows.keys);
        assert_ok(tested->indexer->inspect_rows(tested, &chunk, NULL, rows.rows - 2, 2, scores, NULL, &test_error));
        for (int j = 0; j < 2; j++)
            check_row(&rows, rows.rows - 2 + j, scores + j * rows.keys, ids + (rows.rows - 2 + j) * rows.top_k);
    }
}

static void top_k_may_exceed_the_context(void) {
    const IndexerRows rows = start_scores("short", 2, 5, 8);
    rows.ke[0] = 5;
    rows.ks[1] = rows.ke[1] = 3;
    const IndexerChunk chunk = place_rows(tested, &rows);
    assert_screenings_exact(&chunk, (int32_t[]){0, 1, 2, 3, 4, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1});
}

static void close_scores_are_told_apart(void) {
    enum { KEYS = 32768, TOP_K = 2048 };
    static const int STRIDES[] = {1, KEYS - 1, 12345}; // ascending, descending and shuffled
    for (int order = 0; order < COUNT_OF(STRIDES); order++) {
        const IndexerRows rows = start_scores(order == 0   ? "ascending"
                                              : order == 1 ? "descending"
                                                           : "shuffled",
                                              1, KEYS, TOP_K);
        int32_t *best = count_from(KEYS - TOP_K, TOP_K);
        for (int i = 0; i < KEYS; i++) rows.k[i * STRIDES[order] % KEYS * 4] = 1 + (float)i * 0x1p-20F;
        for (int i = 0; i < TOP_K; i++) best[i] = best[i] * STRIDES[order] % KEYS;
        const IndexerChunk chunk = place_rows(tested, &rows);
        assert_screenings_exact(&chunk, best);
    }
}

static void ties_go_to_the_lower_index(void) {
    const IndexerRows rows = start_scores("zeros", 1, 10000, 2048);
    for (int i = 0; i < 10000; i++) rows.k[i * 4] = i == 9999 ? 1 : draw_below(2) ? 0.0F : -0.0F;
    int32_t *best = count_from(0, 2048);
    best[2047] = 9999;
    const IndexerChunk chunk = place_rows(tested, &rows);
    assert_screenings_exact(&chunk, best);
}

// On a GPU each block of a team sorts one stretch of the keys. Here one stretch has all the winners, or the last ones
// tie across all stretches, in fewer or more ties than one round settles.
static void a_decode_step_is_in_order_wherever_its_winners_lie(void) {
    enum { ROWS = 3, KEYS = 700001 };
    static const int LEVELS[] = {KEYS, 1500, 40}, TOP_KS[] = {2048, 3000};
    for (int i = 0; i < COUNT_OF(LEVELS) * COUNT_OF(TOP_KS); i++) {
        const int levels = LEVELS[i / COUNT_OF(TOP_KS)];
        IndexerRows rows = start_scores("stretches", ROWS, KEYS, TOP_KS[i % COUNT_OF(TOP_KS)]);
        vary_case("(%d different scores)", levels);
        rows.decode = true;
        for (int key = 0; key < KEYS; key++) rows.k[key * 4] = (float)(1 + key % levels);
        const int32_t starts[ROWS + 1] = {1, 7, 50003, KEYS};
        for (int row = 0; row < ROWS; row++) {
            rows.ks[row] = starts[row];
            rows.ke[row] = starts[row + 1];
        }
        const IndexerChunk chunk = place_rows(tested, &rows), plain = place_rows(reference, &rows);
        int32_t *ids = select_fully(tested, &chunk);
        for (int place = 1; tested_is_gpu() && place < ROWS * rows.top_k; place++)
            assert_true(place % rows.top_k == 0 || ids[place] == -1 || ids[place] > ids[place - 1]);
        assert_same_lists(ids, select_fully(reference, &plain), ROWS, rows.top_k);
    }
}

static void negative_scores_are_ordered(void) {
    const IndexerRows rows = start_scores("negative", 1, 3000, 100);
    rows.weights[0] = -1;
    for (int i = 0; i < 3000; i++) rows.k[i * 4] = (float)(3000 - i);
    const IndexerChunk chunk = place_rows(tested, &rows);
    assert_screenings_exact(&chunk, count_from(2900, 100));
}

static void an_overflow_is_recovered_and_counted(void) {
    for (int wide = 0; wide < 2; wide++) {
        const IndexerRows rows =
            wide ? start_rows(
                       "equal keys",
                       (IndexerRows){.type = DTYPE_E4M3, .rows = 1, .heads = 32, .dim = 128, .keys = 5000, .top_k = 16})
                 : start_scores("equal keys", 1, 5000, 16);
        if (wide) fill_structured(&rows, 11);
        for (int i = 0; i < 5000 * rows.dim; i++) {
            rows.k[i] = 1;
            rows.k_scale[i / rows.dim] = 1;
        }
        const IndexerChunk chunk = place_rows(tested, &rows);
        Screening screening = usual_screening(&chunk);
        screening.capacity = 64;
        ScreenReport report = {0};
        assert_same_lists(select_screening(&chunk, &screening, &report), count_from(0, 16), 1, 16);
        assert_int_equal(report.recoveries, 1);
    }
}

static void repeated_seeds_count_once(void) {
    const IndexerRows rows = start_scores("seeds", 1, 3, 2);
    rows.k[0] = 10;
    rows.k[4] = 7;
    rows.k[8] = 3;
    const IndexerChunk chunk = place_rows(tested, &rows);
    const int32_t seeds[] = {0, 0, 1, -1, 5};
    float threshold = 0;
    ScreenReport report = {.thresholds = &threshold};
    const Screening screening = {.threshold = THRESHOLD_SEEDS,
                                 .known = uploaded(tested, seeds, sizeof seeds),
                                 .known_count = 5,
                                 .retained = 1,
                                 .capacity = 8};
    assert_same_lists(select_screening(&chunk, &screening, &report), (int32_t[]){0, 1}, 1, 2);
    assert_near(threshold, 7, 0);
    assert_int_equal(report.pairs, 1);
}

static void chunks_of_any_size_agree(void) {
    for (int size = 1; size <= 8; size += size == 1 ? 2 : 5)
        for (int first = 0; first < 8; first += size) {
            const IndexerRows rows = start_scores("chunk", MIN(size, 8 - first), 8, 2);
            int32_t *best = HOST_NEW(int32_t, 2 * rows.rows);
            for (int i = 0; i < 8; i++) rows.k[i * 4] = (float)i;
            for (int row = 0; row < rows.rows; row++) {
                rows.ke[row] = first + row + 1;
                best[2 * row] = first + row;
                best[2 * row + 1] = first + row - 1;
            }
            const IndexerChunk chunk = place_rows(tested, &rows);
            assert_screenings_exact(&chunk, best);
        }
}

// Row r ranks the keys by channel r % 128, in which 16 keys of its own stand out.
static void offsets_pass_32_bits(void) {
    enum { ROWS = 2049, KEYS = 1 << 20, TOP_K = 16 };
    if (!tested_is_gpu()) skip();
    const IndexerRows rows = start_rows(
        "large",
        (IndexerRows){.type = DTYPE_E4M3, .rows = ROWS, .heads = 32, .dim = 128, .keys = KEYS, .top_k = TOP_K});
    int32_t *best = HOST_NEW(int32_t, ROWS * TOP_K);
    for (int row = 0; row < ROWS; row++) {
        rows.q[row * 32 * 128 + row % 128] = rows.weights[row * 32] = 1;
        for (int i = 0; i < TOP_K; i++) {
            const int key = best[row * TOP_K + i] = i * 65000 + row % 128 * 401;
            rows.k[(size_t)key * 128 + row % 128] = 2;
        }
    }
    const IndexerChunk chunk = place_rows(tested, &rows);
    assert_same_lists(select_fully(tested, &chunk), best, ROWS, TOP_K);
    const Screening screening = usual_screening(&chunk);
    assert_same_lists(select_screening(&chunk, &screening, NULL), best, ROWS, TOP_K);
}

int main(int argc, char **argv) {
    static const KernelTest TESTS[] = {
        KERNEL_TEST(full_equals_the_reference_on_exact_inputs),
        KERNEL_TEST(scores_follow_the_formula_and_decide_the_selection),
        KERNEL_TEST(top_k_may_exceed_the_context),
        KERNEL_TEST(close_scores_are_told_apart),
        KERNEL_TEST(ties_go_to_the_lower_index),
        KERNEL_TEST(a_decode_step_is_in_order_wherever_its_winners_lie),
        KERNEL_TEST(negative_scores_are_ordered),
        KERNEL_TEST(an_overflow_is_recovered_and_counted),
        KERNEL_TEST(repeated_seeds_count_once),
        KERNEL_TEST(chunks_of_any_size_agree),
        KERNEL_TEST(offsets_pass_32_bits),
    };
    return run_kernel_tests(argc, argv, TESTS, COUNT_OF(TESTS));
}
