// A run's identity is that of the files as they were when it opened them, and no value is lost on its way to the store.
#include <math.h>
#include <stdio.h>

#include "engine/replay/fold.h"
#include "experiments/sweep.h"
#include "tests/check.h"
#include "tests/engine/loaded.h"
#include "tests/scratch.h"
#include "views/format.h"

#define OLD TEST_DATA "/same/clean.safetensors"
#define NEW TEST_DATA "/version1/workload.safetensors"

typedef struct {
    Stage stage; // at whose first report it acts
    bool renames, is_done;
} Intruder;

static bool intrude(void *context, Stage stage, double done) {
    Intruder *intruder = context;
    (void)done;
    if (stage != intruder->stage || intruder->is_done) return true;
    intruder->is_done = true;
    if (intruder->renames)
        assert_int_equal(rename(scratch_copy("next", NEW), scratch_path("capture")), 0);
    else
        scratch_copy("capture", NEW);
    return true;
}

static Settings start(Workbench *workbench, const char *database) {
    Settings settings = settings_of_pairs("timing=off backend=cpu budget=8");
    assert_ok(settings_set(&settings, "source", scratch_copy("capture", OLD), &test_error));
    assert_ok(workbench_open(workbench, scratch_path(label_of("%s.db", database).text), NULL, &test_error));
    return settings;
}

static int count_stored(Store *store) {
    SCOPED_ARENA(arena);
    RunIds ids;
    assert_ok(store_find(store, &(RunQuery){0}, &arena, &ids, &test_error));
    return ids.count;
}

static void a_file_replaced_during_a_run_is_run_again(void **state) {
    (void)state;
    for (Stage stage = STAGE_WORKLOAD; stage <= STAGE_INDEX; stage++) {
        SCOPED(workbench_close) Workbench workbench = {0};
        SCOPED_RESULT(result);
        const Settings settings = start(&workbench, label_of("renamed%d", stage).text);
        const Progress progress = {intrude, &(Intruder){stage, .renames = true}};
        for (int round = 0; round < 3; round++) {
            bool was_stored = false;
            assert_ok(sweep_reuse_or_run(&workbench, &settings, NULL, &progress, &result, &was_stored, &test_error));
            assert_int_equal(was_stored, round == 2);
            assert_true(settings_is(&result.facts, "keys", round == 0 ? "96" : "64"));
        }
    }
}

static void a_file_overwritten_during_a_run_stores_nothing(void **state) {
    (void)state;
    for (Stage stage = STAGE_WORKLOAD; stage <= STAGE_INDEX; stage++) {
        SCOPED(workbench_close) Workbench workbench = {0};
        SCOPED_RESULT(result);
        const Settings settings = start(&workbench, "overwritten");
        const RunOptions options = {.progress = &(Progress){intrude, &(Intruder){stage}}};
        assert_refused(workbench_run(&workbench, &settings, NULL, &options, &result, &test_error),
                       "changed while it was in use");
        assert_int_equal(count_stored(workbench.store), 0);
    }
}

static void a_value_that_cannot_be_kept_is_an_error(void **state) {
    (void)state;
    SCOPED(workbench_close) Workbench workbench = {0};
    SCOPED_RESULT(result);
    start(&workbench, "values");
    values_set_if_known(&result.metrics, "needle_recall", NAN);
    for (int i = 0; i < MOST_VALUES; i++) values_set(&result.metrics, label_of("value%d", i).text, i);
    assert_ok(store_save(workbench.store, &result, &test_error));
    assert_ok(store_load(workbench.store, 1, &result, &test_error));
    assert_near(values_get(&result.metrics, "value48"), 48, 0);
    values_set(&result.metrics, "last", 1);
    assert_int_equal(store_save(workbench.store, &result, &test_error), STATUS_FAILED);
    assert_contains(test_error.message, "'last' is one more");
    result_free(&result);
    values_set(&result.metrics, "cosine", NAN);
    assert_refused(store_save(workbench.store, &result, &test_error), "'cosine' came out as NaN");
    assert_int_equal(count_stored(workbench.store), 1);
}

static void an_indexer_breaks_even_on_its_plan(void **state) {
    (void)state;
    SCOPED_RESULT(layer);
    SCOPED_RESULT(result);
    values_set(&layer.timings, "plan_us", 90);
    values_set(&layer.timings, "step_us", 10);
    values_set(&layer.timings, "dense_us", 30);
    assert_ok(fold_layers(&layer, &(int){0}, 1, &result, &test_error));
    assert_near(result_number(&result, "break_even"), 5, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_replaced_during_a_run_is_run_again),
        cmocka_unit_test(a_file_overwritten_during_a_run_stores_nothing),
        cmocka_unit_test(a_value_that_cannot_be_kept_is_an_error),
        cmocka_unit_test(an_indexer_breaks_even_on_its_plan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
