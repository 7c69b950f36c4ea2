#include <math.h>

#include "tests/backends/attention_case.h"

static void attend_densely(const Side *side) {
    assert_ok(side->backend->attention->attend_dense(side->backend, &side->cache, &side->decode, &test_error));
}

static void attend_to(Side *side, const int32_t *keys, const float *bias) {
    const size_t count = (size_t)decode_lists(&side->cache, side->decode.rule) * side->decode.budget;
    side->decode.indices = uploaded(side->backend, keys, count * sizeof *keys);
    const float *placed = bias ? uploaded(side->backend, bias, count * sizeof *bias) : NULL;
    assert_ok(side->backend->attention->attend_listed(side->backend, &side->cache, &side->decode, placed, &test_error));
}

static void select_by(const Side *side, const float *scores) {
    const size_t size = (size_t)decode_lists(&side->cache, side->decode.rule) * side->cache.capacity * sizeof *scores;
    assert_ok(side->backend->attention->select_top(side->backend, &side->cache, &side->decode,
                                                   uploaded(side->backend, scores, size), &test_error));
}

static float *scores_of(const Side *side) {
    const size_t count = (size_t)decode_lists(&side->cache, side->decode.rule) * side->cache.capacity;
    float *scores = OUTPUT_NEW(side->backend, float, count);
    assert_ok(side->backend->attention->score_keys(side->backend, &side->cache, &side->decode, scores, &test_error));
    return downloaded(side->backend, scores, count * sizeof *scores);
}

// Logits 0 and ln 3 weigh the values 4 and 8 by a quarter and three quarters.
static void dense_gives_a_softmax_worked_by_hand(void) {
    const Inputs inputs = {.shape = {DTYPE_F32, 1, 1, 2, 2},
                           .q = (float[]){1, 0},
                           .k = (float[]){0, 5, 2, 7},
                           .v = (float[]){4, 0, 8, 1},
                           .scale = logf(3) / 2};
    const Side side = place_inputs(tested, &inputs);
    attend_densely(&side);
    assert_rows_near(output_of(&side), (float[]){7, 0.75F}, 1, 2, 1e-5);
    assert_near(*(float *)downloaded(tested, side.decode.log_sums, sizeof(float)), log(4), 1e-5);
}

static void dense_equals_the_reference(void) {
    for (int i = 0; i < SHAPE_COUNT; i++) {
        Inputs inputs = start_inputs(SHAPES[i], draw_normal);
        inputs.softcap = i % 3 == 2 ? 1.5F : 0;
        inputs.scale *= i % 2 ? 4 : 1;
        Side sides[] = {place_inputs(tested, &inputs), place_inputs(reference, &inputs)};
        for (int windowed = 0; windowed < 2; windowed++) {
            const Decode step = {.first = windowed * SHAPES[i].keys / 3,
                                 .end = SHAPES[i].keys - windowed * SHAPES[i].keys / 7,
                                 .budget = 1};
            vary_case("(keys %d to %d, softcap %g)", step.first, step.end, inputs.softcap);
            for (int s = 0; s < 2; s++) set_step(&sides[s], &step), attend_densely(&sides[s]);
            assert_same_attention(&sides[0], &sides[1]);
        }
    }
}

static void a_partial_last_tile_adds_nothing(void) {
    static const int KEYS[] = {1, 31, 33, 65, 257};
    for (DType type = DTYPE_F32; type <= DTYPE_BF16; type++)
        for (int i = 0; i < COUNT_OF(KEYS); i++) {
            Inputs inputs =
                start_inputs((Shape){.type = type, .sequences = 1, .group = 4, .dim = 128, .keys = KEYS[i]}, draw_grid);
            inputs.scale = 1;
            int32_t *all = HOST_NEW(int32_t, KEYS[i]);
            for (int j = 0; j < KEYS[i] * 128; j++) {
                inputs.k[j] = j % 128 ? 0 : -10;
                inputs.v[j] = 1;
                all[j / 128] = j / 128;
            }
            for (int j = 0; j < 4 * 128; j++) inputs.q[j] = 1;
            Side side = place_inputs(tested, &inputs);
            side.decode.log_sums = NULL;
            attend_densely(&side);
            assert_rows_near(output_of(&side), inputs.q, 4, 128, 1e-5);
            set_step(&side, &(Decode){.end = KEYS[i], .budget = KEYS[i]});
            attend_to(&side, all, NULL);
            assert_rows_near(output_of(&side), inputs.q, 4, 128, 1e-5);
        }
}

static void listed_equals_the_reference(void) {
    for (int i = 0; i < SHAPE_COUNT; i++) {
        Inputs inputs = start_inputs(SHAPES[i], draw_normal);
        inputs.softcap = i % 3 == 1 ? 2 : 0;
        Side sides[] = {place_inputs(tested, &inputs), place_inputs(reference, &inputs)};
        Decode step;
        for (int number = 0; number < 3 && draw_step(SHAPES[i], number, &step); number++) {
            const int count = decode_lists(&sides[0].cache, step.rule) * step.budget;
            int32_t *keys = HOST_NEW(int32_t, count);
            for (int j = 0; j < count; j++)
                keys[j] = j % step.budget % 5 == 3 ? -1 : step.first + draw_below(step.end - step.first);
            const float *bias = number == 0 ? NULL : draw_normal((size_t)count);
            for (int s = 0; s < 2; s++) set_step(&sides[s], &step), attend_to(&sides[s], keys, bias);
            assert_same_attention(&sides[0], &sides[1]);
        }
    }
}

static void masked_entries_are_skipped(void) {
    for (DType type = DTYPE_F32; type <= DTYPE_BF16; type++) {
        Inputs inputs =
            start_inputs((Shape){.type = type, .sequences = 2, .group = 1, .dim = 128, .keys = 40}, draw_grid);
        inputs.v = draw_grid((size_t)2 * 40 * 128);
        Side side = place_inputs(tested, &inputs);
        int32_t keys[2 * 17];
        for (int i = 0; i < COUNT_OF(keys); i++) keys[i] = i == 16 ? 3 : -1;
        set_step(&side, &(Decode){.end = 40, .budget = 17});
        attend_to(&side, keys, NULL);
        const float *output = output_of(&side), *log_sums = downloaded(tested, side.decode.log_sums, 2 * sizeof(float));
        for (int d = 0; d < 128; d++)
            assert_near(output[d], inputs.v[3 * 128 + d], 0), assert_near(output[128 + d], 0, 0);
        assert_near(log_sums[1], -INFINITY, 0);
    }
}

static void scores_and_selections_equal_the_reference(void) {
    for (int i = 0; i < SHAPE_COUNT; i++) {
        const Inputs inputs = start_inputs(SHAPES[i], draw_grid);
        Side sides[] = {place_inputs(tested, &inputs), place_inputs(reference, &inputs)};
        Decode step;
        for (int number = 0; draw_step(SHAPES[i], number, &step); number++) {
            set_step(&sides[0], &step), set_step(&sides[1], &step);
            const float *scores = scores_of(&sides[0]), *expected = scores_of(&sides[1]);
            for (int list = 0; list < decode_lists(&sides[0].cache, step.rule); list++)
                for (int key = step.first; key < step.end; key++)
                    assert_near(scores[list * SHAPES[i].keys + key], expected[list * SHAPES[i].keys + key], 0);
            select_by(&sides[0], expected), select_by(&sides[1], expected);
            assert_same_selection(&sides[0], &sides[1]);
            assert_same_attention(&sides[0], &sides[1]);
        }
    }
}

// Without an output, select_top reads only the cache's shape.
static int32_t *select_on(Backend *backend, const float *scores, int keys, Decode step) {
    Side side = {.backend = backend, .cache = {.sequences = 1, .group = 1, .capacity = keys, .kv_heads = 1}};
    step.end = keys;
    set_step(&side, &step);
    side.decode.output = NULL;
    select_by(&side, scores);
    return selection_of(&side);
}

static int32_t *select_one(const float *scores, int keys, Decode step) {
    return select_on(tested, scores, keys, step);
}

static void select_tells_close_scores_apart(void) {
    enum { KEYS = 32768, BUDGET = 2048 };
    static const int STRIDES[] = {1, KEYS - 1, 12345}; // ascending, descending and shuffled
    for (int order = 0; order < COUNT_OF(STRIDES); order++) {
        start_case("stride %d", STRIDES[order]);
        float *scores = HOST_NEW(float, KEYS);
        int32_t *best = HOST_NEW(int32_t, BUDGET);
        for (int i = 0; i < KEYS; i++) {
            const int key = i * STRIDES[order] % KEYS;
            scores[key] = 1 + (float)i * 0x1p-20F;
            if (i >= KEYS - BUDGET) best[KEYS - 1 - i] = key;
        }
        assert_same_lists(select_one(scores, KEYS, (Decode){.budget = BUDGET}), best, 1, BUDGET);
    }
}

static void select_breaks_ties_by_index(void) {
    enum { KEYS = 10000, BUDGET = 2048 };
    float *scores = HOST_NEW(float, KEYS);
    int32_t *best = HOST_NEW(int32_t, BUDGET);
    for (int i = 0; i < KEYS; i++) scores[i] = i == KEYS - 1 ? 1 : draw_below(2) ? 0.0F : -0.0F;
    for (int i = 0; i < BUDGET; i++) best[i] = i < BUDGET - 1 ? i : KEYS - 1;
    assert_same_lists(select_one(scores, KEYS, (Decode){.budget = BUDGET}), best, 1, BUDGET);
}

static void select_takes_a_forced_key_once(void) {
    const float scores[] = {9, 1, 5, 2, 7, 0, -INFINITY, 3};
    const uint32_t protect = 1U << 0 | 1U << 5;
    const Decode step = {.budget = 5, .sink = 1, .recent = 1, .protect = &protect};
    assert_same_lists(select_one(scores, 8, step), (int32_t[]){0, 2, 4, 5, 7}, 1, 5);
    assert_same_lists(select_one(scores, 5, (Decode){.budget = 8}), (int32_t[]){0, 1, 2, 3, 4, -1, -1, -1}, 1, 8);
}

// The winners lie in one run, or at a period that an even sample may share.
static void select_survives_a_misleading_sample(void) {
    enum { KEYS = 200000, BUDGET = 4000 };
    for (int period = 1; period <= 64; period *= 64) {
        start_case("period %d", period);
        float *scores = draw_normal(KEYS);
        for (int i = 0; i < KEYS; i++)
            scores[i] += period == 1 ? (float)(i >= KEYS - BUDGET) * 10 : (float)(i % period == 0) * 10;
        const Decode step = {.budget = BUDGET};
        assert_same_lists(select_one(scores, KEYS, step), select_on(reference, scores, KEYS, step), 1, BUDGET);
    }
}

// A list of over 2 MB of scores is shared by more blocks than one batch of polls covers.
static void select_is_exact_on_a_very_long_list(void) {
    enum { KEYS = 600000, BUDGET = 2048 };
    const float *scores = draw_normal(KEYS);
    const Decode step = {.budget = BUDGET, .sink = 4, .recent = 64};
    assert_same_lists(select_one(scores, KEYS, step), select_on(reference, scores, KEYS, step), 1, BUDGET);
}

static void rerank_equals_the_reference(void) {
    for (int i = 0; i < SHAPE_COUNT; i++) {
        const Inputs inputs = start_inputs(SHAPES[i], draw_grid);
        Side sides[] = {place_inputs(tested, &inputs), place_inputs(reference, &inputs)};
        Decode step;
        for (int number = 0; draw_step(SHAPES[i], number, &step); number++) {
            Decode wide = step;
            wide.budget = 3 * step.budget;
            const size_t lists = (size_t)decode_lists(&sides[1].cache, step.rule);
            set_step(&sides[1], &wide);
            select_by(&sides[1], draw_normal(lists * SHAPES[i].keys));
            const int32_t *candidates = selection_of(&sides[1]);
            for (int s = 0; s < 2; s++) {
                Backend *backend = sides[s].backend;
                set_step(&sides[s], &step);
                const int32_t *placed = uploaded(backend, candidates, lists * wide.budget * sizeof *placed);
                assert_ok(backend->attention->rerank(backend, &sides[s].cache, &sides[s].decode, placed, wide.budget,
                                                     &test_error));
            }
            assert_same_selection(&sides[0], &sides[1]);
        }
    }
}

// The bounds are built in two goes, so the second must finish a page that the first began.
static PageIndex build_pages(const Side *side, int page_keys) {
    Backend *backend = side->backend;
    const KvCache *cache = &side->cache;
    const int pages = CEIL_DIV(cache->capacity, page_keys), split = cache->capacity * 2 / 3;
    const size_t size = (size_t)cache->sequences * pages * 2 * cache->dim * dtype_size(cache->type);
    const PageIndex index = {page_keys, pages, OUTPUT_NEW(backend, char, size)};
    if (split > 0) assert_ok(backend->attention->page_bounds(backend, cache, &index, 0, split, &test_error));
    assert_ok(backend->attention->page_bounds(backend, cache, &index, split, cache->capacity, &test_error));
    return index;
}

static void page_steps_equal_the_reference(void) {
    for (int i = 0; i < SHAPE_COUNT; i++) {
        const Inputs inputs = start_inputs(SHAPES[i], draw_grid);
        Side sides[] = {place_inputs(tested, &inputs), place_inputs(reference, &inputs)};
        const int page_keys = i % 4 == 3 ? 5 : 16;
        const PageIndex pages[] = {build_pages(&sides[0], page_keys), build_pages(&sides[1], page_keys)};
        Decode step;
        for (int number = 0; draw_step(SHAPES[i], number, &step); number++) {
            step.protect = NULL;
            for (int s = 0; s < 2; s++) {
                set_step(&sides[s], &step);
                assert_ok(sides[s].backend->attention->page_step(sides[s].backend, &sides[s].cache, &pages[s],
                                                                 &sides[s].decode, &test_error));
            }
            assert_same_selection(&sides[0], &sides[1]);
            assert_same_attention(&sides[0], &sides[1]);
        }
    }
}

int main(int argc, char **argv) {
    static const KernelTest TESTS[] = {
        KERNEL_TEST(dense_gives_a_softmax_worked_by_hand), KERNEL_TEST(dense_equals_the_reference),
        KERNEL_TEST(a_partial_last_tile_adds_nothing),     KERNEL_TEST(listed_equals_the_reference),
        KERNEL_TEST(masked_entries_are_skipped),           KERNEL_TEST(scores_and_selections_equal_the_reference),
        KERNEL_TEST(select_tells_close_scores_apart),      KERNEL_TEST(select_breaks_ties_by_index),
        KERNEL_TEST(select_takes_a_forced_key_once),       KERNEL_TEST(select_survives_a_misleading_sample),
        KERNEL_TEST(rerank_equals_the_reference),          KERNEL_TEST(page_steps_equal_the_reference),
        KERNEL_TEST(select_is_exact_on_a_very_long_list),
    };
    return run_kernel_tests(argc, argv, TESTS, COUNT_OF(TESTS));
}
