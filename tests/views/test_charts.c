#include <string.h>

#include "tests/check.h"
#include "tests/views/examples.h"
#include "views/figures.h"
#include "views/text.h"

static void a_curve_has_a_line_for_each_other_setting(void **state) {
    (void)state;
    example_run("bits=32 budget=4%", "mass=0.7");
    example_run("bits=32 budget=1%", "mass=0.5");
    example_run("bits=64 budget=1%", "mass=0.6");
    example_run("method=quest budget=1%", "mass=0.4");
    SCOPED_CHART(chart);
    assert_ok(chart_curve(example_runs(), &(CurveSpec){"budget", "mass"}, &chart, &test_error));
    assert_int_equal(chart.trace_count, 3);
    assert_string_equal(chart.traces[0].name, "binarypc, bits 32");
    assert_string_equal(chart.traces[2].name, "quest");
    assert_near(chart.traces[0].points[0].x, 0.01, 0);
    assert_near(chart.traces[0].points[1].y, 0.7, 0);
    assert_contains(chart.subject, "generated");
}

static void seeds_give_an_interval_and_repeats_do_not(void **state) {
    (void)state;
    example_run("budget=1% seed=1", "mass=0.1"); // run again below
    example_run("budget=1% seed=1", "mass=0.5");
    example_run("budget=1% seed=2", "mass=0.6");
    example_run("budget=1% seed=3", "mass=0.7");
    SCOPED_CHART(chart);
    assert_ok(chart_curve(example_runs(), &(CurveSpec){"budget", "mass"}, &chart, &test_error));
    assert_int_equal(chart.traces[0].count, 1);
    assert_near(chart.traces[0].points[0].y, 0.6, 1e-12);
    assert_near(chart.traces[0].points[0].error, 0.24843, 1e-4); // 4.303 * 0.1 / sqrt(3)
    assert_contains(chart.note, "3 seeds");
}

static void an_interval_over_prompts_counts_each_once(void **state) {
    (void)state;
    example_run("budget=1% source=a fit-seed=1", "mass=0.4");
    example_run("budget=1% source=a fit-seed=2", "mass=0.6");
    example_run("budget=1% source=b fit-seed=1", "mass=0.6");
    example_run("budget=1% source=c fit-seed=1", "mass=0.7");
    SCOPED_CHART(chart);
    SCOPED_CHART(refused);
    assert_ok(chart_curve(example_runs(), &(CurveSpec){"budget", "mass", .over = "source"}, &chart, &test_error));
    assert_int_equal(chart.trace_count, 1);
    assert_near(chart.traces[0].points[0].y, 0.6, 1e-12);
    assert_near(chart.traces[0].points[0].error, 0.24843, 1e-4);
    assert_contains(chart.note, "3 values of source");
    assert_refused(chart_curve(example_runs(), &(CurveSpec){"budget", "mass", .over = "sorce"}, &refused, &test_error),
                   "'sorce'");
}

static void a_setting_off_its_default_is_named_under_the_title(void **state) {
    (void)state;
    char subject[256];
    example_run("bits=32 fit=refined eas=10% layer=8", "mass=0.5");
    runs_describe(example_runs(), false, subject, sizeof subject);
    assert_contains(subject, "bits 32, layer 8, fit refined");
    assert_null(strstr(subject, "eas"));
}

static void times_over_a_log_axis_get_one_too(void **state) {
    (void)state;
    example_run("keys=1024", "step_us=10");
    example_run("keys=4096", "step_us=40");
    example_run("keys=16384", "step_us=160");
    SCOPED_CHART(chart);
    assert_ok(figure_find("curve")->build(example_runs(), &(FigureAxes){"keys", "step_us"}, &chart, &test_error));
    assert_true(chart.x.log && chart.y.log);
    assert_string_equal(chart.title, "Step time by keys");
}

static void shares_beside_counts_become_counts(void **state) {
    (void)state;
    example_run("budget=10% keys=1000", "mass=0.7");
    example_run("budget=64 keys=1000", "mass=0.5");
    SCOPED_CHART(chart);
    assert_ok(chart_curve(example_runs(), &(CurveSpec){"budget", "mass"}, &chart, &test_error));
    assert_near(chart.traces[0].points[0].x, 64, 0);
    assert_near(chart.traces[0].points[1].x, 100, 0);
}

static void stages_add_up_to_the_step(void **state) {
    (void)state;
    example_full_run("bits=64", "step_us=60 append_us=3 dense_us=200");
    example_run("bits=32", "step_us=36 refit_us=4 dense_us=201");
    SCOPED_CHART(chart);
    assert_ok(chart_latency(example_runs(), &chart, &test_error));
    assert_int_equal(chart.y.count, 3);
    assert_near(chart_bar_length(&chart, 0, chart.trace_count), 63, 1e-9);
    assert_near(chart_bar_length(&chart, 1, chart.trace_count), 40, 1e-9);
    assert_string_equal(chart_read(&chart, (ChartCursor){0, 0}).text, "bits 64, scan: 20.0 µs (32%)");
    assert_string_equal(chart_read(&chart, (ChartCursor){0, 2}).text, "dense, dense: 200 µs (100%)");
}

static void a_noisy_timing_is_named_under_the_title(void **state) {
    (void)state;
    char subject[256];
    example_run("bits=64", "step_us=60 spread=0.1");
    runs_describe(example_runs(), true, subject, sizeof subject);
    assert_null(strstr(subject, "noisy"));
    example_run("bits=32", "step_us=40 spread=3");
    runs_describe(example_runs(), true, subject, sizeof subject);
    assert_contains(subject, "with noisy timings");
    runs_describe(example_runs(), false, subject, sizeof subject);
    assert_null(strstr(subject, "noisy"));
}

static void a_map_tells_zero_from_pending_and_failed(void **state) {
    (void)state;
    example_run("keys=16384 depth=100%", "needle_recall=0");
    example_run("keys=2048 depth=50% seed=1", "needle_recall=1");
    example_run("keys=2048 depth=50% seed=2", "needle_recall=0.5");
    MapSpec spec = needle_map_spec(example_runs());
    spec.gaps = (Gap[]){{"16384", "50%", TILE_FAILED}, {"2048", "100%", TILE_PENDING}};
    spec.gap_count = 2;
    SCOPED_CHART(chart);
    assert_ok(chart_map(example_runs(), &spec, &chart, &test_error));
    assert_string_equal(chart.x.names[0], "2K");
    assert_contains(chart_read(&chart, (ChartCursor){0, 0}).text, "0.750 (mean of 2)");
    assert_contains(chart_read(&chart, (ChartCursor){1, 0}).text, "failed");
    assert_contains(chart_read(&chart, (ChartCursor){0, 1}).text, "pending");
    assert_contains(chart_read(&chart, (ChartCursor){1, 1}).text, "0.000");
    assert_contains(chart.note, "differ in seed");
    assert_contains(chart.note, "not accuracy");
}

static void a_difference_keeps_only_cells_that_both_have(void **state) {
    (void)state;
    example_run("keys=1024 depth=0%", "needle_recall=0.25");
    example_run("keys=2048 depth=0%", "needle_recall=0.5");
    const Result *exact = example_run("keys=1024 depth=0% method=topk", "needle_recall=1");
    const MapSpec spec = needle_map_spec(example_runs());
    SCOPED_CHART(chart);
    SCOPED_CHART(other);
    assert_ok(chart_map((Runs){2, example_runs().items}, &spec, &chart, &test_error));
    assert_ok(chart_map((Runs){1, &exact}, &spec, &other, &test_error));
    assert_ok(chart_subtract(&chart, &other, "topk", &test_error));
    assert_near(chart_tile(&chart, 0, 0)->value, -0.75, 0);
    assert_int_equal(chart_tile(&chart, 1, 0)->state, TILE_ABSENT);
    assert_int_equal(chart.run_count, 3);
}

static void a_tail_is_charted_against_the_truth_and_judged_by_its_output(void **state) {
    (void)state;
    SCOPED_CHART(chart);
    example_run("method=topk", "mass=0.9 output_error=0.2");
    assert_string_equal(runs_quality(example_runs()), "mass");
    assert_refused(chart_tail(example_runs(), &chart, &test_error), "binarypc-tail");
    Result *run = example_run("method=binarypc-tail", "mass=0.8 output_error=0.1 tail_estimate=0.25");
    assert_string_equal(runs_quality(example_runs()), "output_error");
    Series *series = NULL;
    assert_ok(result_add_series(run, TAIL_SERIES, 1, true, &series, &test_error));
    series->x[0] = 0.2;
    series->y[0] = 0.25;
    assert_ok(chart_tail(example_runs(), &chart, &test_error));
    assert_near(chart.traces[0].points[0].y, 0.25, 0);
    assert_near(chart.traces[1].points[1].y, 0.2, 0);
}

static void a_chart_of_nothing_is_refused(void **state) {
    (void)state;
    example_run("bits=64", "mass=0.5");
    SCOPED_CHART(chart);
    assert_refused(chart_series(example_runs(), "survival", &chart, &test_error), "survival");
    assert_refused(chart_latency(example_runs(), &chart, &test_error), "timed");
    assert_refused(chart_curve(example_runs(), &(CurveSpec){"bits", "cosine"}, &chart, &test_error), "cosine");
}

static void ticks_lie_in_range_and_never_touch(void **state) {
    (void)state;
    for (int trial = 0; trial < 4000; trial++) {
        Axis axis = {.unit = (Unit)(trial % 6), .log = trial % 5 == 0, .from_zero = trial % 7 == 0};
        const double low = pow(1.7, trial % 61 - 20), length = 5 + trial % 97;
        axis_fit(&axis, (Extent){low, low * pow(1.9, trial % 13), low});
        assert_true(axis.low < axis.high && axis.low <= low * (1 + 1e-5));
        const Ticks ticks = axis_ticks(&axis, length, false);
        for (int i = 1; i < ticks.count; i++) {
            const double gap = (axis_share(&axis, ticks.places[i]) - axis_share(&axis, ticks.places[i - 1])) * length;
            assert_true(2 * gap > text_width(ticks.labels[i].text) + text_width(ticks.labels[i - 1].text));
        }
    }
}

static void values_read_with_their_units(void **state) {
    (void)state;
    assert_string_equal(format_value(UNIT_COUNT, 1234567).text, "1,234,567");
    assert_string_equal(format_value(UNIT_BYTES, 1 << 20).text, "1.00 MiB");
    assert_string_equal(format_value(UNIT_MICROSECONDS, 26400).text, "26.4 ms");
    assert_string_equal(format_value(UNIT_FRACTION, 0.00004).text, "4.0e-05");
    assert_string_equal(format_value(UNIT_FRACTION, NAN).text, "");
    assert_string_equal(format_change(UNIT_RATIO, -0.8).text, "-0.80×");
    assert_string_equal(format_setting("131072").text, "128K");
    assert_string_equal(format_setting("/data/captures/").text, "captures/");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_curve_has_a_line_for_each_other_setting, examples_free),
        cmocka_unit_test_teardown(seeds_give_an_interval_and_repeats_do_not, examples_free),
        cmocka_unit_test_teardown(an_interval_over_prompts_counts_each_once, examples_free),
        cmocka_unit_test_teardown(a_setting_off_its_default_is_named_under_the_title, examples_free),
        cmocka_unit_test_teardown(times_over_a_log_axis_get_one_too, examples_free),
        cmocka_unit_test_teardown(shares_beside_counts_become_counts, examples_free),
        cmocka_unit_test_teardown(stages_add_up_to_the_step, examples_free),
        cmocka_unit_test_teardown(a_noisy_timing_is_named_under_the_title, examples_free),
        cmocka_unit_test_teardown(a_map_tells_zero_from_pending_and_failed, examples_free),
        cmocka_unit_test_teardown(a_difference_keeps_only_cells_that_both_have, examples_free),
        cmocka_unit_test_teardown(a_tail_is_charted_against_the_truth_and_judged_by_its_output, examples_free),
        cmocka_unit_test_teardown(a_chart_of_nothing_is_refused, examples_free),
        cmocka_unit_test(ticks_lie_in_range_and_never_touch),
        cmocka_unit_test(values_read_with_their_units),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
