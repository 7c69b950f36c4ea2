#include <math.h>
#include <omp.h>

#include "engine/base/metric.h"
#include "engine/methods/method.h"
#include "engine/replay/cache.h"
#include "engine/replay/cache_key.h"
#include "engine/replay/catalog.h"
#include "engine/workloads/formats/safetensors.h"
#include "tests/engine/loaded.h"
#include "tests/engine/running.h"
#include "tests/scratch.h"

static const char SAMPLE[] = "sample:smollm2";

static void every_row_accepts_its_own_default_and_steps(void **state) {
    (void)state;
    assert_true(catalog_all().count < MOST_PARAMS);
    for (int i = 0; method_at(i); i++) {
        Settings settings =
            settings_of_pairs(method_at(i)->kind == KIND_ATTENTION ? "source=gen:needle" : "source=gen:indexer");
        assert_ok(settings_set(&settings, "method", method_at(i)->name, &test_error));
        const ParamList list = catalog_for(&settings, method_at(i)->kind);
        assert_string_equal(list.rows[0]->name, "source");
        for (int j = 1; j < list.count; j++) {
            const Param *row = list.rows[j];
            char step[PARAM_TEXT_SIZE], canonical[PARAM_TEXT_SIZE];
            assert_true(row->help && row->stage >= list.rows[j - 1]->stage);
            for (int k = 0; param_word_at(row->steps, k, step); k++)
                assert_ok(param_parse(row, step, canonical, &test_error));
            if (!row->initial) continue;
            assert_ok(param_parse(row, row->initial, canonical, &test_error));
            assert_string_equal(canonical, row->initial);
        }
    }
}

static void settings_are_respelled_completed_and_pruned(void **state) {
    (void)state;
    assert_ok(run_source("gen:needle", "keys=1k method=topk budget=0.05 bits=32"));
    assert_true(settings_is(&ran.params, "keys", "1024") && settings_is(&ran.params, "budget", "5%"));
    assert_true(settings_is(&ran.params, "group", "max") && !settings_get(&ran.params, "bits"));
    assert_true(settings_is(&ran.facts, "data", "generated") && settings_is(&ran.facts, "backend", "cpu"));
    assert_int_equal(ran.timings.count, 0);
}

static void bad_settings_are_refused_with_their_cause(void **state) {
    (void)state;
    assert_refused(run_source(SAMPLE, "bitz=3"), "no parameter --bitz");
    assert_refused(run_source(SAMPLE, "bits=257"), "from 1 to 256");
    assert_refused(run_source(SAMPLE, "method=dosa"), "needs an indexer workload");
    assert_refused(run_source(SAMPLE, "layer=9"), "no layer 9");
    assert_refused(run_source(SAMPLE, "budget=8 sink=5 recent=4"), "do not fit a budget of 8");
    assert_refused(run_source("sample:indexer", "capacity=64"), "below --top-k 128");
    assert_int_equal(ran.params.used + ran.metrics.count, 0);
    const float huge[] = {3e38F, 3e38F, 3e38F, 3e38F};
    assert_refused(run_source(write_attention("huge", (AttentionLayer){.type = DTYPE_F32,
                                                                       .batch = 1,
                                                                       .heads = 1,
                                                                       .kv_heads = 1,
                                                                       .queries = 1,
                                                                       .keys = 2,
                                                                       .dim = 2,
                                                                       .q = huge,
                                                                       .k = huge}),
                              "method=dense"),
                   "overflow");
}

static void shares_round_up_in_exact_arithmetic(void **state) {
    (void)state;
    static const float zeros[200];
    const struct {
        int keys;
        const char *pairs;
        int read;
    } cases[] = {
        {10, "budget=2%", 1}, {100, "budget=29%", 29}, {100, "budget=0.07", 7}, {100, "budget=2% min-budget=12", 12}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_ok(run_source(write_attention("zeros", (AttentionLayer){.type = DTYPE_F32,
                                                                       .batch = 1,
                                                                       .heads = 1,
                                                                       .kv_heads = 1,
                                                                       .queries = 1,
                                                                       .keys = cases[i].keys,
                                                                       .dim = 2,
                                                                       .q = zeros,
                                                                       .k = zeros}),
                             "%s", cases[i].pairs));
        assert_near(measured("keys_read"), cases[i].read, 0);
        assert_true(isnan(measured("residual")));
    }
}

static void a_new_budget_reuses_the_index(void **state) {
    (void)state;
    assert_ok(run_source(SAMPLE, "layer=8 bits=24"));
    assert_true(settings_is(&ran.facts, "index", "built"));
    assert_ok(run_source("gen:needle", "keys=300"));
    assert_ok(run_source(SAMPLE, "layer=8 bits=24 budget=5%% eas=0 group=sum"));
    assert_true(settings_is(&ran.facts, "index", "reused"));
    assert_ok(run_source(SAMPLE, "layer=8 bits=24 fit-seed=2"));
    assert_true(settings_is(&ran.facts, "index", "built"));
}

static void layers_fold_into_means_and_series(void **state) {
    (void)state;
    assert_ok(run_source(SAMPLE, "layer=27 queries=8"));
    const double last = measured("mass");
    assert_ok(run_source(SAMPLE, "queries=8 dense-layers=10 timing=quick cache=warm"));
    const Series *mass = result_series(&ran, "mass_by_layer"), *heads = result_series(&ran, "mass_by_head");
    assert_int_equal(mass->count, 3);
    assert_near(mass->y[0], 1, 0);
    assert_near(mass->y[2], last, 0);
    assert_near(measured("mass"), (1 + mass->y[1] + last) / 3, 1e-12);
    assert_true(heads->count == 9 && heads->group[8] == 27 && heads->x[8] == 2);
    assert_int_equal(result_series(&ran, "residual_by_layer")->count, 2);
    assert_true(settings_is(&ran.facts, "timed_layers", "18"));
    assert_string_equal(saved_values("layers.8.indices").shape, "[1, 8, 4096]");
    assert_string_equal(saved_values("layers.18.output").shape, "[3, 8, 64]");
    for (int i = 0; i < ran.metrics.count; i++) assert_non_null(metric_find(ran.metrics.items[i].name));
}

static void dense_layers_lend_no_recall_to_a_method_without_a_budget(void **state) {
    (void)state;
    assert_ok(run_source(SAMPLE, "method=magicpig tables=8 queries=2 dense-layers=10"));
    assert_true(isnan(measured("recall")) && isnan(measured("recall_worst")) && isnan(measured("mass_exact")));
    assert_near(result_series(&ran, "mass_by_layer")->y[0], 1, 0);
}

static void rows_that_are_redone_count_as_scored_in_full(void **state) {
    (void)state;
    static const char SHAPE[] = "keys=4K queries=4 top-k=64 retained=14";
    assert_ok(run_source("gen:indexer", "%s", SHAPE));
    assert_true(measured("recoveries") == 0 && measured("survival") < 0.5);
    assert_ok(run_source("gen:indexer", "%s capacity=64", SHAPE));
    assert_true(measured("recoveries") == 4 && measured("survival") == 1 && measured("cost_model") > 1);
}

static void no_result_depends_on_the_number_of_threads(void **state) {
    (void)state;
    const int usual = omp_get_max_threads();
    for (int kind = 0; kind < 2; kind++) {
        Values metrics[2];
        for (int i = 0; i < 2; i++) {
            restart_engine();
            omp_set_num_threads(1 + 4 * i);
            assert_ok(
                kind ? run_source("gen:indexer", "keys=5000 queries=5 top-k=64 threshold=seeds")
                     : run_source("gen:needle",
                                  "keys=5000 queries=3 heads=6 kv-heads=2 dim=32 bits=20 fit=refined budget=20%%"));
            metrics[i] = ran.metrics;
            values_set(&metrics[i], "workspace", 0);
        }
        assert_memory_equal(&metrics[0], &metrics[1], sizeof *metrics);
    }
    omp_set_num_threads(usual);
}

static void dosa_explains_its_slack_and_its_choices(void **state) {
    (void)state;
    static const char SHAPE[] = "keys=16K queries=40 top-k=64";
    assert_ok(run_source("gen:indexer", "%s retained=10 certificate=paper threshold=seeds", SHAPE));
    const double terms = measured("slack_positive") + measured("slack_missed") + measured("slack_cancelled");
    assert_near(measured("slack"), terms, 0.1 * terms);
    assert_true(measured("threshold_gap") >= 0 && measured("slack_positive") > 0 && measured("projected_rows") == 1);
    const double seeds = measured("seed_share");
    assert_near(measured("cost_model"), seeds + (1 - seeds) * (12 / 32.0 + measured("survival")), 1e-12);
    const Series *curve = result_series(&ran, "survival"), *bound = result_series(&ran, "bound");
    assert_true(curve->y[0] > 0.9 && curve->y[curve->count - 1] < 0.05);
    for (int i = 0; i < bound->count; i++) assert_true(bound->y[i] >= bound->x[i]);

    assert_ok(run_source("gen:indexer", "%s", SHAPE));
    assert_true(settings_is(&ran.facts, "chosen_retained", "14"));
    assert_ok(run_source("gen:indexer", "%s positive-heads=100%%", SHAPE));
    assert_true(settings_is(&ran.facts, "chosen_retained", "32") && measured("survival") == 1);
}

// So many layers overfill the cache, which drops the first one's index before the file is written.
static void saved_tensors_outlive_the_cache(void **state) {
    (void)state;
    enum { LAYERS = 400 };
    static const float q[] = {1, 1}, k[] = {3, 5, 1, 1}, zeros[4] = {0};
    SCOPED_ARENA(arena);
    Tensor *tensors = ARENA_NEW(&arena, Tensor, 2 * LAYERS);
    for (int i = 0; i < LAYERS; i++) {
        tensors[2 * i] = TENSOR(arena_print(&arena, "layers.%d.q", i), ELEMENT_F32, q, 1, 1, 2);
        tensors[2 * i + 1] = TENSOR(arena_print(&arena, "layers.%d.k", i), ELEMENT_F32, i ? zeros : k, 1, 2, 2);
    }
    assert_ok(safetensors_write(scratch_path("deep"), tensors, 2 * LAYERS, NULL, &test_error));
    assert_ok(run_source(scratch_path("deep"), "bits=1 layout=heads-first"));
    const SavedValues basis = saved_values("layers.0.basis");
    assert_true(fabs(basis.values[0]) == 3 && fabs(basis.values[1]) == 5);
}

static void a_file_rewritten_inside_a_folder_changes_its_key(void **state) {
    (void)state;
    const char *folder = scratch_folder("parts");
    scratch_write("parts/k.npy", "old", 3);
    const uint64_t before = key_with_file(0, folder);
    scratch_write("parts/sweep.log", "text", 4);
    assert_true(key_with_file(0, folder) == before);
    scratch_write("parts/k.npy", "newer", 5);
    assert_true(key_with_file(0, folder) != before);
}

static bool count_down(void *context, Stage stage, double done) {
    assert_true(stage < STAGE_COUNT && done >= 0 && done <= 1);
    return --*(int *)context != 0;
}

// Each run is cancelled one report later than the one before, until one finishes on what the others left in the cache.
static void cancelled_runs_spoil_nothing(void **state) {
    (void)state;
    static const char *const RUNS[][2] = {{"gen:needle", "keys=900 queries=3 bits=6 fit=refined"},
                                          {"gen:indexer", "keys=900 queries=3 top-k=16"}};
    for (int i = 0; i < 2; i++) {
        assert_ok(run_source(RUNS[i][0], "%s", RUNS[i][1]));
        SCOPED_RESULT(result);
        Engine *engine = NULL;
        assert_ok(engine_create(NULL, &engine, &test_error));
        Status status = STATUS_CANCELLED;
        int runs = 0;
        while (status == STATUS_CANCELLED) {
            const Progress progress = {count_down, &(int){++runs}};
            status = engine_run(engine, &ran.params, &(RunOptions){.progress = &progress}, &result, &test_error);
        }
        engine_destroy(engine);
        assert_ok(status);
        assert_true(runs > 5);
        assert_memory_equal(&result.metrics, &ran.metrics, sizeof result.metrics);
    }
}

static bool is_cached(Cache *cache, CacheEntry *parent, uint64_t key, CacheEntry **entry) {
    assert_ok(cache_enter(cache, parent, key, 1, entry, &test_error));
    const bool was_ready = (*entry)->ready;
    if (!was_ready) assert_non_null(ARENA_NEW(&(*entry)->arena, char, 100));
    (*entry)->ready = true;
    return was_ready;
}

static void the_cache_drops_the_oldest_leaves_that_are_not_in_use(void **state) {
    (void)state;
    Cache cache = {.limit = 350};
    CacheEntry *root = NULL, *leaf = NULL;
    is_cached(&cache, NULL, 0, &root);
    for (uint64_t key = 1; key <= 5; key++) is_cached(&cache, root, key, &leaf);
    assert_int_equal(cache_bytes(&cache), 600);
    assert_true(is_cached(&cache, root, 1, &leaf));
    cache_let_go(&cache, NULL);
    is_cached(&cache, NULL, 9, &leaf);
    assert_int_equal(cache_bytes(&cache), 400);
    assert_true(is_cached(&cache, NULL, 0, &root) && is_cached(&cache, root, 1, &leaf) &&
                is_cached(&cache, root, 5, &leaf));
    assert_false(is_cached(&cache, root, 4, &leaf));
    cache_clear(&cache);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_row_accepts_its_own_default_and_steps),
        cmocka_unit_test(settings_are_respelled_completed_and_pruned),
        cmocka_unit_test(bad_settings_are_refused_with_their_cause),
        cmocka_unit_test(shares_round_up_in_exact_arithmetic),
        cmocka_unit_test(a_new_budget_reuses_the_index),
        cmocka_unit_test(layers_fold_into_means_and_series),
        cmocka_unit_test(dense_layers_lend_no_recall_to_a_method_without_a_budget),
        cmocka_unit_test(rows_that_are_redone_count_as_scored_in_full),
        cmocka_unit_test(no_result_depends_on_the_number_of_threads),
        cmocka_unit_test(dosa_explains_its_slack_and_its_choices),
        cmocka_unit_test(saved_tensors_outlive_the_cache),
        cmocka_unit_test(a_file_rewritten_inside_a_folder_changes_its_key),
        cmocka_unit_test(cancelled_runs_spoil_nothing),
        cmocka_unit_test(the_cache_drops_the_oldest_leaves_that_are_not_in_use),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
