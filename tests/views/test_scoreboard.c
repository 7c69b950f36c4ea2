#include <math.h>

#include "tests/check.h"
#include "tests/views/examples.h"
#include "views/model/scoreboard.h"

static void assert_interval(Interval interval, double mean, double low, double high) {
    assert_near(interval.mean, mean, 1e-4);
    assert_near(interval.low, low, 1e-4);
    assert_near(interval.high, high, 1e-4);
}

static void intervals_are_students_wilsons_and_for_pairs(void **state) {
    (void)state;
    const double graded[] = {0.5, NAN, 0.6, 0.7}, eight[] = {1, 1, 1, 1, 1, 1, 1, 1, 0, 0};
    const double ten[] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    assert_interval(interval_of_scores(graded, 4, true), 0.6, 0.35157, 0.84843); // 4.303 * 0.1 / sqrt(3) to each side
    assert_interval(interval_of_scores(eight, 10, false), 0.8, 0.49016, 0.94332);
    assert_interval(interval_of_scores(ten, 10, false), 1, 0.72247, 1);
    // With the imagined pairs there are 1 gain and 3 losses in 12: -1/6, and 1.96 * sqrt((1/3 - 1/36) / 12) to each
    // side.
    assert_interval(interval_of_difference(eight, ten, 10, false), -0.2, -0.47942, 0.14609);
    assert_interval(interval_of_difference(graded, ten, 4, true), -0.4, -0.64843, -0.15157);
    assert_true(isnan(interval_of_mean(graded, 1).low));
    assert_true(isnan(interval_of_scores(ten, 10, true).low));
    assert_true(isnan(interval_of_difference(graded, graded, 4, true).low));
}

static Result *add_run(const char *settings, const char *metrics) {
    Result *run = example_run(label_of("source=model:tiny keys=4096 %s", settings).text, metrics);
    assert_ok(settings_set(&run->facts, "benchmark", "RULER-style", &test_error));
    assert_ok(settings_set(&run->facts, "keys", "4000", &test_error));
    return run;
}

static void fill(Scoreboard *board) {
    for (int i = 0; i < example_runs().count; i++)
        assert_ok(scoreboard_add(board, example_runs().items[i], &test_error));
    assert_ok(scoreboard_finish(board, &test_error));
}

static void assert_row(const Table *table, int row, const char *const *texts) {
    for (int column = 0; column < table->columns; column++) {
        const char *text = table_field(table, row, column)->text;
        assert_string_equal(text ? text : "", texts[column]);
    }
}

static void tables_count_each_prompt_once_and_each_task_alike(void **state) {
    (void)state;
    add_run("method=topk budget=2% task=vt seed=1", "kl=9 accuracy=0 accuracy_dense=1"); // run again below
    add_run("method=topk budget=2% task=vt seed=1", "kl=0.1 accuracy=1 accuracy_dense=1");
    add_run("method=topk budget=2% task=vt seed=2", "kl=0.2 accuracy=1 accuracy_dense=1");
    add_run("method=topk budget=2% task=cwe seed=1", "kl=0.3 accuracy=0 accuracy_dense=1");
    add_run("method=quest budget=2% task=vt seed=1", "kl=0.5 accuracy=0.5 accuracy_dense=1");
    SCOPED_SCOREBOARD(board);
    SCOPED_TABLE(settings);
    SCOPED_TABLE(tasks);
    fill(&board);
    assert_true(board.prompts_differ);
    assert_ok(table_of_settings(&board, false, &settings, &test_error));
    assert_int_equal(settings.columns, 5);
    assert_row(
        &settings, 1,
        (const char *[]){"topk, budget 2%", "3", "0.200 ± 0.248", "0.667 [0.21, 0.94]", "-0.333 [-0.86, +0.46]"});
    assert_ok(table_of_tasks(&board, &tasks, &test_error));
    assert_int_equal(tasks.columns, 5);
    assert_row(&tasks, 0, (const char *[]){"RULER-style 4K", "prompts", "vt", "cwe", "mean"});
    assert_row(&tasks, 1, (const char *[]){"topk, budget 2%", "3", "100.0", "0.0", "50.0"});
    assert_row(&tasks, 2, (const char *[]){"quest, budget 2%", "1", "50.0", "", ""});
}

static void add_scored_run(const char *scoring, const char *settings, const char *metrics) {
    assert_ok(settings_set(&add_run(settings, metrics)->facts, "scoring", scoring, &test_error));
}

static void the_scorer_and_not_the_scores_decides_the_kind_of_interval(void **state) {
    (void)state;
    add_scored_run("binary", "method=topk budget=1% seed=1", "kl=0 accuracy=0 accuracy_dense=1");
    add_scored_run("graded", "method=topk budget=2% seed=1", "kl=0 accuracy=0 accuracy_dense=1");
    add_scored_run("binary", "method=topk budget=4% seed=1", "kl=0 accuracy=1 accuracy_dense=1");
    add_scored_run("graded", "method=topk budget=4% seed=2", "kl=0 accuracy=0 accuracy_dense=1");
    add_run("method=topk budget=8% seed=1", "kl=0 accuracy=0 accuracy_dense=0.5"); // stored without the fact
    SCOPED_SCOREBOARD(board);
    SCOPED_TABLE(table);
    fill(&board);
    assert_ok(table_of_settings(&board, false, &table, &test_error));
    assert_int_equal(table.columns, 5);
    assert_row(&table, 1,
               (const char *[]){"topk, budget 1%", "1", "0.000", "0.000 [0.00, 0.79]", "-1.000 [-1.00, +0.73]"});
    assert_row(&table, 2, (const char *[]){"topk, budget 2%", "1", "0.000", "0.000", "-1.000"});
    // Student's t for two prompts is 12.706, and their standard error 0.5.
    assert_interval(scoreboard_mean(&board, 2, ALL_GROUPS, SCORE_ACCURACY), 0.5, -5.853, 6.853);
    assert_interval(scoreboard_accuracy_change(&board, 2), -0.5, -6.853, 5.853);
    assert_row(&table, 4, (const char *[]){"topk, budget 8%", "1", "0.000", "0.000", "-0.500"});
}

static void kl_lies_against_the_budget_on_logarithmic_axes(void **state) {
    (void)state;
    add_run("method=dense", "kl=0");
    add_run("method=topk budget=100%", "kl=0");
    add_run("method=topk budget=4%", "kl=0.01");
    add_run("method=topk budget=40", "kl=0.1");
    add_run("method=quest budget=40", "kl=0.4");
    SCOPED_CHART(chart);
    assert_ok(chart_divergence(example_runs(), &chart, &test_error));
    assert_true(chart.x.log && chart.y.log);
    assert_int_equal(chart.trace_count, 2);
    assert_string_equal(chart.traces[0].name, "topk");
    assert_int_equal(chart.traces[0].count, 2);
    assert_near(chart.traces[0].points[1].x, 160, 0);
    assert_near(chart.traces[0].points[1].y, 0.01, 0);
    assert_contains(chart.note, "1 setting with a KL of 0");
    assert_null(chart.warning);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(intervals_are_students_wilsons_and_for_pairs),
        cmocka_unit_test_teardown(tables_count_each_prompt_once_and_each_task_alike, examples_free),
        cmocka_unit_test_teardown(the_scorer_and_not_the_scores_decides_the_kind_of_interval, examples_free),
        cmocka_unit_test_teardown(kl_lies_against_the_budget_on_logarithmic_axes, examples_free),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
