#include <math.h>
#include <omp.h>
#include <stdio.h>

#include "engine/base/noise.h"
#include "engine/base/numbers.h"
#include "engine/workloads/formats/layer_file.h"
#include "experiments/survey.h"
#include "tests/check.h"
#include "tests/engine/loaded.h"

static uint64_t contents(const char *source, const char *pairs, int threads) {
    SCOPED_LOADED(made);
    omp_set_num_threads(threads);
    assert_ok(loaded_open(&made, source, pairs));
    return layer_hash(&made.layer);
}

static void output_depends_on_the_parameters_alone(void **state) {
    (void)state;
    for (int i = 0; i < 2; i++) {
        const char *source = workload_builtin(i);
        const uint64_t first = contents(source, "keys=1000 batch=2 dim=30", 1);
        assert_int_not_equal(contents(source, "keys=1000 batch=2 dim=30 seed=2", 1), first);
        assert_int_equal(contents(source, "keys=1000 batch=2 dim=30", 3), first);
    }
}

static void noise_is_standard_and_uncorrelated(void **state) {
    (void)state;
    enum { ROWS = 1000, DIM = 128 };
    double sum = 0, squares = 0, along = 0, across = 0;
    for (int row = 0; row < ROWS; row++) {
        float a[DIM + 1], b[DIM];
        noise_fill(noise_key(0, row), DIM + 1, a);
        noise_fill(noise_key(0, row + 1), DIM, b);
        for (int i = 0; i < DIM; i++) sum += a[i];
        squares += vector_dot(a, a, DIM);
        along += vector_dot(a, a + 1, DIM);
        across += vector_dot(a, b, DIM);
    }
    assert_near(squares / ROWS / DIM, 1, 0.015);
    assert_near((fabs(sum) + fabs(along) + fabs(across)) / ROWS / DIM, 0, 0.02);
}

static void needles_lie_where_the_depth_says(void **state) {
    (void)state;
    SCOPED_LOADED(made);
    static const int STARTS[] = {1, 499, 998};
    for (int i = 0; i < COUNT_OF(STARTS); i++) {
        char pairs[128];
        snprintf(pairs, sizeof pairs, "keys=1002 queries=1 needle-length=3 depth=%d%%", 50 * i);
        assert_ok(loaded_open(&made, "gen:needle", pairs));
        assert_int_equal(made.layer.attention.queries, 65);
        assert_int_equal(made.layer.attention.needles[0].start, STARTS[i]);
        assert_int_equal(made.layer.attention.needles[0].end, STARTS[i] + 3);
    }
    assert_refused(loaded_open(&made, "gen:needle", "keys=16 needles=10"), "10 needles");
    assert_refused(loaded_open(&made, "gen:needle", "heads=6 kv-heads=4"), "not a multiple");
    assert_refused(loaded_open(&made, "gen:needle", "keys=64M heads=256 kv-heads=256 dim=1024"), "GiB of memory");
    assert_refused(loaded_open(&made, "gen:indexer", "keys=5 queries=6"), "outnumber");
    for (int keys = 1; keys < 80; keys++) {
        char pairs[128];
        snprintf(pairs, sizeof pairs, "keys=%d dim=5 task=multikey depth=100%%", keys);
        assert_ok(loaded_open(&made, "gen:needle", pairs));
    }
}

// Of head 0.
static double query_mass_on_needles(const AttentionLayer *layer, int place) {
    float query[MOST_DIM], key[MOST_DIM];
    dtype_to_float(layer->type, layer->q, (size_t)place * layer->dim, layer->dim, query);
    double all = 0, needles = 0;
    for (int j = 0; j < layer->keys; j++) {
        dtype_to_float(layer->type, layer->k, (size_t)j * layer->dim, layer->dim, key);
        const double weight = exp((double)layer->scale * vector_dot(query, key, layer->dim));
        int holders = 0;
        for (int i = 0; i < layer->needle_count; i++)
            holders += j >= layer->needles[i].start && j < layer->needles[i].end;
        assert_in_range(holders, 0, 1);
        all += weight;
        needles += holders * weight;
    }
    return needles / all;
}

static double mass_on_needles(const AttentionLayer *layer) {
    double sum = 0;
    for (int back = 1; back <= 4; back++) sum += query_mass_on_needles(layer, layer->queries - back);
    return sum / 4;
}

static void every_task_draws_attention_to_its_needles(void **state) {
    (void)state;
    static const struct {
        const char *pairs;
        int asked;
    } TASKS[] = {{"task=single", 1},     {"task=multikey", 1},         {"task=multivalue depth=99%", 4},
                 {"task=multiquery", 4}, {"task=passkey keys=32K", 1}, {"task=aggregate", 300}};
    SCOPED_LOADED(made);
    for (int i = 0; i < COUNT_OF(TASKS); i++) {
        assert_ok(loaded_open(&made, "gen:needle", TASKS[i].pairs));
        assert_int_equal(made.layer.attention.needle_count, TASKS[i].asked);
        assert_true(mass_on_needles(&made.layer.attention) > 0.1);
    }
    assert_ok(loaded_open(&made, "gen:needle", "strength=-20"));
    assert_true(mass_on_needles(&made.layer.attention) < 0.02);
}

static int best_key(const IndexerLayer *layer, int row) {
    int best = 0;
    float highest = -INFINITY, query[32 * 32], key[32];
    dtype_to_float(layer->type, layer->q, (size_t)row * COUNT_OF(query), COUNT_OF(query), query);
    for (int j = 0; j < layer->ke[row]; j++) {
        float score = 0;
        dtype_to_float(layer->type, layer->k, (size_t)j * 32, 32, key);
        for (int h = 0; h < 32; h++)
            score += layer->weights[row * 32 + h] * fmaxf(0, vector_dot(query + h * 32, key, 32));
        if (score * layer->k_scale[j] > highest) best = j;
        highest = fmaxf(highest, score * layer->k_scale[j]);
    }
    return best;
}

static void indexer_knobs_do_what_they_say(void **state) {
    (void)state;
    SCOPED_LOADED(made);
    const IndexerLayer *layer = &made.layer.indexer;
    assert_ok(loaded_open(&made, "gen:indexer", "keys=100 positive-heads=50% inputs=gaussian"));
    assert_near(survey_positive_heads(layer), 16, 0.1);
    assert_true(layer->ke[0] == 37 && layer->ke[63] == 100);
    assert_ok(loaded_open(&made, "gen:indexer", "keys=100 kinship=1"));
    assert_memory_equal(layer->q, (const uint8_t *)layer->q + 32 * 128, (size_t)32 * 128);
    assert_ok(loaded_open(&made, "gen:indexer", "keys=4000 dim=32 queries=16 cluster=5%"));
    int clustered = 0;
    for (int row = 0; row < 16; row++) clustered += best_key(layer, row) >= 3800;
    assert_in_range(clustered, 14, 16);
}

static bool cancel(void *context, Stage stage, double done) {
    (void)stage, (void)done;
    return ++*(int *)context < 2;
}

static void generation_can_be_cancelled(void **state) {
    (void)state;
    SCOPED_LOADED(made);
    SCOPED_LAYER(layer);
    assert_ok(loaded_open(&made, "gen:needle", "keys=100"));
    const Progress progress = {.update = cancel, .context = &(int){0}};
    assert_int_equal(workload_load(made.workload, 0, &progress, &layer, &test_error), STATUS_CANCELLED);
    assert_int_equal(layer.arena.bytes, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(output_depends_on_the_parameters_alone),
        cmocka_unit_test(noise_is_standard_and_uncorrelated),
        cmocka_unit_test(needles_lie_where_the_depth_says),
        cmocka_unit_test(every_task_draws_attention_to_its_needles),
        cmocka_unit_test(indexer_knobs_do_what_they_say),
        cmocka_unit_test(generation_can_be_cancelled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
