// What every registered method owes a user, on every back end.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/methods/method.h"
#include "engine/replay/catalog.h"
#include "engine/workloads/formats/safetensors.h"
#include "tests/backends/harness.h"
#include "tests/engine/running.h"
#include "tests/scratch.h"

enum { HEADS = 6, KV_HEADS = 2, DIM = 32, QUERIES = 48, STEPS = 4 };

static AttentionLayer draw_layer(int batch, int keys) {
    const size_t size = (size_t)batch * KV_HEADS * keys * DIM;
    const int queries = MIN(QUERIES, keys);
    return (AttentionLayer){.type = DTYPE_F32,
                            .batch = batch,
                            .heads = HEADS,
                            .kv_heads = KV_HEADS,
                            .queries = queries,
                            .keys = keys,
                            .dim = DIM,
                            .q = draw_normal((size_t)batch * HEADS * queries * DIM),
                            .k = draw_normal(size),
                            .v = draw_normal(size),
                            .scale = 0.3F};
}

static bool takes(const Method *method, const char *name) {
    Settings settings = {0};
    assert_ok(settings_set(&settings, "method", method->name, &test_error));
    const ParamList rows = catalog_for(&settings, method->kind);
    return catalog_find(&rows, name) != NULL;
}

// Gives a method the files that it needs. Those without a budget ignore it.
static void run_method(const Method *method, const char *source, const char *pairs) {
    const char *file = scratch_path("input.safetensors");
    if (takes(method, "hash-weights")) {
        static float weights[HEADS * DIM * DIM];
        for (int i = 0; i < COUNT_OF(weights); i++) weights[i] = (float)(i * 37 % 11 - 5) / 16;
        const Tensor tensors[] = {
            TENSOR("w1", ELEMENT_F32, weights, HEADS, DIM, DIM), TENSOR("w2", ELEMENT_F32, weights, HEADS, DIM, DIM),
            TENSOR("b1", ELEMENT_F32, weights, HEADS, DIM), TENSOR("b2", ELEMENT_F32, weights, HEADS, DIM)};
        assert_ok(safetensors_write(file, tensors, COUNT_OF(tensors), NULL, &test_error));
    }
    if (takes(method, "indices")) {
        assert_ok(run_source(source, "method=topk queries=%d %s", STEPS, pairs));
        assert_int_equal(rename(saved_path(), file), 0);
    }
    assert_ok(run_source(source, "method=%s hash-weights=%s indices=%s queries=%d %s", method->name, file, file, STEPS,
                         pairs));
}

// Steps `method` through those of a kind, naming each as a variation of the case.
static bool next_method(Kind kind, int *place, const Method **method) {
    running_backend = tested->name;
    while ((*method = method_at((*place)++))) {
        if ((*method)->kind != kind || takes(*method, "script")) continue; // Scripts are tested with Python.
        vary_case("(%s)", (*method)->name);
        return true;
    }
    return false;
}

static void a_budget_above_the_context_is_dense(void) {
    start_case("100 keys");
    const char *source = write_attention("short", draw_layer(1, 100));
    const Method *method = NULL;
    for (int place = 0; next_method(KIND_ATTENTION, &place, &method);) {
        if (!takes(method, "budget")) continue;
        run_method(method, source, "budget=4096");
        assert_near(measured("recall"), 1, 0);
        assert_near(measured("mass"), 1, 1e-5);
        assert_near(measured("output_error"), 0, 1e-5);
    }
}

static void a_partial_last_tile_adds_nothing(void) {
    static const int KEYS[] = {1, 31, 33, 65, 257};
    for (int i = 0; i < COUNT_OF(KEYS); i++) {
        start_case("%d keys", KEYS[i]);
        AttentionLayer layer = draw_layer(1, KEYS[i]);
        for (int j = 0; j < KV_HEADS * KEYS[i] * DIM; j++) {
            ((float *)layer.k)[j] = -10.0F / DIM;
            ((float *)layer.v)[j] = 1;
        }
        for (int j = 0; j < HEADS * layer.queries * DIM; j++) ((float *)layer.q)[j] = 1;
        layer.scale = 1;
        const char *source = write_attention("flat", layer);
        const Method *method = NULL;
        for (int place = 0; next_method(KIND_ATTENTION, &place, &method);) {
            run_method(method, source, "budget=9");
            const SavedValues output = saved_values("output");
            assert_int_equal(output.count, HEADS * MIN(STEPS, KEYS[i]) * DIM);
            for (int j = 0; j < output.count; j++) assert_near(output.values[j], 1, 1e-5);
        }
    }
}

// The output must be the softmax over exactly the listed keys, worked out here from the inputs.
static void check_head(const AttentionLayer *layer, int head, int step, const double *keys, int count,
                       const double *output) {
    const float *q = (const float *)layer->q + ((size_t)(head + 1) * layer->queries - STEPS + step) * DIM;
    double total = 0, sum = 0;
    for (int i = 0; i < count; i++) {
        const size_t row = ((size_t)(head / (HEADS / KV_HEADS)) * layer->keys + (size_t)keys[i]) * DIM;
        double product = 0;
        for (int d = 0; d < DIM; d++) product += q[d] * ((const float *)layer->k)[row + d];
        const double weight = exp(layer->softcap * tanh(layer->scale * product / layer->softcap));
        total += weight;
        sum += weight * ((const float *)layer->v)[row];
    }
    assert_near(output[((size_t)head * STEPS + step) * DIM], sum / total, 1e-4);
}

static void check_lists(const Method *method, const AttentionLayer *layer, int budget) {
    const SavedValues indices = saved_values("indices"), output = saved_values("output");
    const int heads = layer->batch * HEADS, width = (int)strtol(strrchr(indices.shape, ' '), NULL, 10);
    const int lists = indices.count / width / STEPS;
    for (int row = 0; row < lists * STEPS; row++) {
        const double *keys = indices.values + (size_t)row * width;
        const int step = row % STEPS, end = layer->keys - STEPS + step + 1;
        const int first = layer->window ? end - layer->window : 0;
        int count = 0;
        for (; count < width && keys[count] >= 0; count++)
            assert_true(keys[count] >= (count > 0 ? keys[count - 1] + 1 : first) && keys[count] < end);
        const bool evicts = takes(method, "vote-window");
        if (takes(method, "budget") && !(evicts && layer->window))
            assert_int_equal(count, budget + (evicts ? step + 1 : 0));
        if (!method->attention.biased)
            check_head(layer, row / STEPS * (heads / lists), step, keys, count, output.values);
    }
}

static void selections_are_distinct_visible_and_attended(void) {
    for (int windowed = 0; windowed < 2; windowed++) {
        start_case("a batch of 2, window %d", windowed * 170);
        AttentionLayer layer = draw_layer(2, 300);
        layer.window = windowed * 170;
        layer.softcap = 3;
        const char *source = write_attention("batch", layer);
        const Method *method = NULL;
        for (int place = 0; next_method(KIND_ATTENTION, &place, &method);) {
            run_method(method, source, "budget=41 sink=2 recent=3 estimate=none");
            check_lists(method, &layer, 41);
            assert_true(measured("mass") > 0 && measured("mass") <= 1 && measured("mass_worst") <= measured("mass"));
        }
    }
}

// Changing the last query and key must leave the earlier steps as they were.
static void a_step_knows_nothing_of_later_ones(void) {
    start_case("two futures");
    const AttentionLayer layer = draw_layer(1, 203);
    const char *source = write_attention("first", layer);
    for (int i = 0; i < HEADS * DIM; i++) ((float *)layer.q)[((i / DIM + 1) * QUERIES - 1) * DIM + i % DIM] *= -50;
    for (int i = 0; i < KV_HEADS * DIM; i++) ((float *)layer.k)[((i / DIM + 1) * 203 - 1) * DIM + i % DIM] *= 50;
    const char *changed = write_attention("second", layer);
    const Method *method = NULL;
    for (int place = 0; next_method(KIND_ATTENTION, &place, &method);) {
        double before[HEADS * STEPS * DIM];
        run_method(method, source, "budget=40 fit=refined");
        memcpy(before, saved_values("output").values, sizeof before);
        run_method(method, changed, "budget=40 fit=refined");
        const SavedValues after = saved_values("output");
        for (int i = 0; i < after.count; i++)
            if (i / DIM % STEPS < STEPS - 1) assert_near(after.values[i], before[i], 1e-5);
    }
}

static void one_run_leaves_nothing_behind_for_the_next(void) {
    start_case("two workloads");
    const char *first = write_attention("first", draw_layer(2, 400));
    const char *second = write_attention("second", draw_layer(1, 150));
    const Method *method = NULL;
    for (int place = 0; next_method(KIND_ATTENTION, &place, &method);) {
        restart_engine();
        run_method(method, second, "budget=40");
        const Values alone = ran.metrics;
        restart_engine();
        run_method(method, first, "budget=60");
        run_method(method, second, "budget=50");
        run_method(method, second, "budget=40");
        assert_int_equal(ran.metrics.count, alone.count);
        for (int i = 0; i < alone.count; i++)
            assert_near(measured(alone.items[i].name), alone.items[i].value, 1e-5 * alone.items[i].value);
    }
}

static void every_method_is_timed_beside_dense(void) {
    start_case("timed");
    const char *source = write_attention("timed", draw_layer(1, 200));
    const Method *method = NULL;
    for (int place = 0; next_method(KIND_ATTENTION, &place, &method);) {
        run_method(method, source, "budget=40 timing=quick cache=warm");
        assert_true(measured("step_us") > 0 && measured("dense_us") > 0);
        if (method->attention.append) assert_true(measured("append_us") <= measured("step_us"));
        const double refit_us = method->attention.refit ? measured("refit_us") : 0;
        assert_near(measured("speedup"), measured("dense_us") / (measured("step_us") + refit_us), 1e-9);
        assert_int_equal(settings_is(&ran.facts, "kernel", "untuned"), method->untuned);
    }
}

static void indexer_methods_agree_in_both_phases(void) {
    static const char SHAPE[] = "keys=700 batch=2 queries=3 top-k=24 heads=32";
    running_backend = tested->name;
    double expected[2 * 3 * 24];
    assert_ok(run_source("gen:indexer", "%s method=indexer", SHAPE));
    assert_string_equal(saved_values("indices").shape, "[2, 3, 24]");
    memcpy(expected, saved_values("indices").values, sizeof expected);
    for (int way = 0; way < 4; way++) {
        start_case("way %d", way);
        const Method *method = NULL;
        for (int place = 0; next_method(KIND_INDEXER, &place, &method);) {
            assert_ok(run_source("gen:indexer", "%s method=%s phase=%s %s", SHAPE, method->name,
                                 way % 2 ? "decode" : "prefill",
                                 way < 2 ? "timing=quick cache=warm" : "threshold=seeds retained=14"));
            assert_near(measured("mismatches"), 0, 0);
            if (way >= 2 && strcmp(method->name, "dosa") == 0)
                assert_near(measured("retained"), way == 3 && tested_is_gpu() ? 32 : 14, 0);
            assert_memory_equal(saved_values("indices").values, expected, sizeof expected);
        }
    }
}

static void a_refused_allocation_spoils_nothing(void) {
    SCOPED_ARENA(arena);
    running_backend = tested->name;
    assert_null(BACKEND_NEW(tested, &arena, char, 2 * tested->free_bytes(tested)));
    assert_refused(arena_check(&arena, &test_error), tested_is_gpu() ? "not enough GPU memory" : "not enough memory");
    assert_ok(tested->finish(tested, &test_error));
    assert_ok(run_source("gen:needle", "keys=100 budget=100"));
    assert_near(measured("mass"), 1, 1e-3);
}

int main(int argc, char **argv) {
    static const KernelTest TESTS[] = {
        KERNEL_TEST(a_budget_above_the_context_is_dense),          KERNEL_TEST(a_partial_last_tile_adds_nothing),
        KERNEL_TEST(selections_are_distinct_visible_and_attended), KERNEL_TEST(a_step_knows_nothing_of_later_ones),
        KERNEL_TEST(one_run_leaves_nothing_behind_for_the_next),   KERNEL_TEST(every_method_is_timed_beside_dense),
        KERNEL_TEST(indexer_methods_agree_in_both_phases),         KERNEL_TEST(a_refused_allocation_spoils_nothing),
    };
    return run_kernel_tests(argc, argv, TESTS, COUNT_OF(TESTS));
}
