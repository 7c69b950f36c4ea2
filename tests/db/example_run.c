#include "tests/db/example_run.h"

#include <string.h>

#include "tests/check.h"

void example_run_fill(Result *result, int number) {
    Series *series = NULL;
    assert_ok(settings_set(&result->params, "source", HOSTILE_TEXT, &test_error));
    assert_ok(settings_set_integer(&result->params, "bits", number, &test_error));
    assert_ok(settings_set(&result->params, "budget", number % 2 ? "1" : "2%", &test_error));
    assert_ok(settings_set(&result->facts, "device", "a card", &test_error));
    values_set(&result->metrics, "recall", number / 100.0);
    values_set(&result->timings, "step_us", 1.0 / 3);
    values_set(&result->stages, "scan", 2);
    values_set(&result->stages, "attend", 1);
    assert_ok(result_add_series(result, "residual", 3, false, &series, &test_error));
    series->x[2] = series->y[1] = 0.1;
    assert_ok(result_add_series(result, "mass_by_head", 2, true, &series, &test_error));
    series->group[1] = 7;
}

void example_run_save(Store *store, int number) {
    SCOPED_RESULT(result);
    example_run_fill(&result, number);
    assert_ok(store_save(store, &result, &test_error));
    assert_true(result.id > 0 && result.created > 0);
}

void example_run_check(Store *store, int64_t id) {
    SCOPED_RESULT(stored);
    SCOPED_RESULT(example);
    assert_ok(store_load(store, id, &stored, &test_error));
    example_run_fill(&example, settings_int(&stored.params, "bits", -1));
    assert_true(settings_equal(&stored.params, &example.params) && settings_equal(&stored.facts, &example.facts));
    assert_memory_equal(&stored.metrics, &example.metrics, sizeof(Values));
    assert_memory_equal(&stored.timings, &example.timings, sizeof(Values));
    assert_memory_equal(&stored.stages, &example.stages, sizeof(Values));
    assert_int_equal(stored.series_count, example.series_count);
    for (int i = 0; i < example.series_count; i++) {
        const Series *a = &stored.series[i], *b = &example.series[i];
        assert_true(strcmp(a->name, b->name) == 0 && a->count == b->count && !a->group == !b->group);
        assert_memory_equal(a->x, b->x, b->count * sizeof(double));
        assert_memory_equal(a->y, b->y, b->count * sizeof(double));
        if (b->group) assert_memory_equal(a->group, b->group, b->count * sizeof(double));
    }
}
