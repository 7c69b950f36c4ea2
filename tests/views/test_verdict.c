// Which setting a verdict names, what it says of it, and the page that opens with it.
#include <stdlib.h>
#include <string.h>

#include "tests/check.h"
#include "tests/scratch.h"
#include "tests/views/examples.h"
#include "views/export/report.h"

static const Requirement LOW_KL = {
    .text = "kl<=0.02", .count = 1, .bounds = {{.name = "kl", .low = -INFINITY, .high = 0.02}}};

static Result *add_model_run(const char *settings, const char *values) {
    Result *run = example_run(label_of("source=model:<b>&co %s", settings).text, values);
    assert_ok(settings_set(&run->facts, "model", "<b>&co", &test_error));
    assert_ok(settings_set(&run->facts, "data", "recorded", &test_error));
    assert_ok(settings_set(&run->facts, "keys", "4096", &test_error));
    assert_ok(settings_set(&run->facts, "scored_tokens", "128", &test_error));
    return run;
}

// On the texts a and b, whose KLs lie 0.002 to either side.
static void add_setting(const char *setting, double kl, int keys) {
    for (int i = 0; i < 2; i++)
        add_model_run(label_of("text=%c %s", 'a' + i, setting).text,
                      label_of("kl=%g top1=0.9 perplexity=11 perplexity_dense=10 keys_read=%d bytes_read=%d",
                               kl ? kl + 0.004 * i - 0.002 : 0, keys, 512 * keys)
                          .text);
}

static void add_evaluation(void) {
    add_setting("method=dense", 0, 4000);
    add_setting("budget=1%", 0.05, 40);
    add_setting("budget=2%", 0.01, 80);
    add_setting("budget=4%", 0.005, 160);
}

static void add_speed(const char *setting, double speedup) {
    add_model_run(
        label_of("task=throughput keys=4096 batch=1 %s", setting).text,
        label_of("token_us=1000 dense_token_us=%g floor_token_us=500 index_us=9 tokens_per_second=1000 speedup=%g",
                 1000 * speedup, speedup)
            .text);
}

static const char *headline(const Requirement *requirement) {
    static char text[512];
    SCOPED_VERDICT(verdict);
    assert_ok(verdict_make(example_runs(), requirement, &verdict, &test_error));
    snprintf(text, sizeof text, "%s", verdict.headline);
    return text;
}

static void the_cheapest_sufficient_setting_wins_unless_dense_is_as_fast(void **state) {
    (void)state;
    add_evaluation();
    add_speed("budget=4%", 3);
    assert_contains(headline(&LOW_KL),
                    "a budget of 2% is the cheapest setting tried that meets kl<=0.02. It was not timed.");
    add_speed("budget=2%", 1.5);
    assert_contains(headline(&LOW_KL),
                    "Use binarypc with a budget of 2%: it meets kl<=0.02, and the model decodes 1.50 times");
    add_speed("budget=2%", 1.02);
    assert_contains(headline(&LOW_KL), "dense attention is the better choice");
    const Requirement strict = {
        .text = "kl<=0.001", .count = 1, .bounds = {{.name = "kl", .low = -INFINITY, .high = 0.001}}};
    assert_contains(headline(&strict), "Keep dense attention");
}

static void a_setting_that_missed_a_prompt_or_saw_only_the_search_cannot_win(void **state) {
    (void)state;
    add_model_run("text=a budget=0.5%", "kl=0.001 bytes_read=1");
    add_evaluation();
    for (int i = 0; i < 2; i++) {
        Result *run = add_model_run(label_of("text=%c budget=0.1%%", 'a' + i).text, "kl=0.001 bytes_read=1");
        assert_ok(settings_set(&run->facts, "origin", "recommend", &test_error));
    }
    assert_contains(headline(&LOW_KL), "a budget of 2%");
}

static void the_page_opens_with_the_verdict_and_keeps_text_as_text(void **state) {
    (void)state;
    add_evaluation();
    add_speed("budget=2%", 1.5);
    SCOPED_VERDICT(verdict);
    assert_ok(verdict_make(example_runs(), &LOW_KL, &verdict, &test_error));
    export_report(example_runs(), &verdict, scratch_path("report"),
                  &test_error); // It writes the page without gnuplot too.
    const char *page = scratch_read(scratch_path("report/index.html"), NULL);
    // Student's t for two prompts is 12.706, and their standard error 0.002.
    static const char *const IN_ORDER[] = {"&#60;b&#62;&#38;co",
                                           "Use binarypc",
                                           "KL of 0.01 (95% interval 0 to 0.035, over 2 prompts)",
                                           "+10.0%",
                                           "1.50 times",
                                           "2.0% of the keys",
                                           "Not measured",
                                           "01-tradeoff.png",
                                           "Appendix"};
    assert_null(strstr(page, "<b>"));
    for (size_t i = 0; i < sizeof IN_ORDER / sizeof *IN_ORDER; i++) {
        assert_contains(page, IN_ORDER[i]);
        page = strstr(page, IN_ORDER[i]);
    }
}

static void one_graded_answer_gets_no_interval_even_if_it_scores_0(void **state) {
    (void)state;
    Result *run = add_model_run("text=a budget=2%", "kl=0.001 bytes_read=1 accuracy=0 accuracy_dense=0");
    for (int is_graded = 0; is_graded < 2; is_graded++) {
        SCOPED_VERDICT(verdict);
        assert_ok(settings_set(&run->facts, "scoring", is_graded ? "graded" : "binary", &test_error));
        assert_ok(verdict_make(example_runs(), &LOW_KL, &verdict, &test_error));
        assert_string_equal(verdict.findings[3].text,
                            is_graded ? "It scores 0.0% where dense attention scores 0.0%, on 1 prompt."
                                      : "It scores 0.0% where dense attention scores 0.0%, on 1 prompt. The 95% "
                                        "interval of the change is -92 to +92 points.");
    }
}

static void a_legend_names_only_what_tells_its_lines_apart(void **state) {
    (void)state;
    const Result *usual = example_run("bits=64 fit=greedy timing=quick", "");
    const Result *other = example_run("bits=32 fit=refined timing=off", "");
    const Names names = runs_varying(example_runs());
    assert_string_equal(run_label_telling(example_runs(), usual, &names).text, "bits 64");
    assert_string_equal(run_label_telling(example_runs(), other, &names).text, "bits 32, fit refined");
}

static void a_long_legend_takes_at_most_a_quarter_of_its_figure(void **state) {
    (void)state;
    SCOPED_CHART(chart);
    for (int i = 0; i < MOST_TRACES; i++) {
        Trace *trace = NULL;
        assert_ok(
            chart_add_trace(&chart, "a name that is long enough to fill a line", TRACE_POINTS, 1, &trace, &test_error));
        trace->points[trace->count++] = (Point){.x = i, .y = i};
    }
    chart.title = "Many lines";
    chart_fit(&chart);
    FILE *file = fopen(scratch_path("many.gp"), "w");
    assert_non_null(file);
    gnuplot_write(file, &chart, FIGURE_PDF, SIZE_COLUMN, "many.pdf");
    fclose(file);
    const char *margin = strstr(scratch_read(scratch_path("many.gp"), NULL), "set tmargin at screen ");
    assert_non_null(margin);
    assert_true(strtod(margin + strlen("set tmargin at screen "), NULL) > 0.72); // The title takes the rest.
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(the_cheapest_sufficient_setting_wins_unless_dense_is_as_fast, examples_free),
        cmocka_unit_test_teardown(a_setting_that_missed_a_prompt_or_saw_only_the_search_cannot_win, examples_free),
        cmocka_unit_test_teardown(the_page_opens_with_the_verdict_and_keeps_text_as_text, examples_free),
        cmocka_unit_test_teardown(one_graded_answer_gets_no_interval_even_if_it_scores_0, examples_free),
        cmocka_unit_test_teardown(a_legend_names_only_what_tells_its_lines_apart, examples_free),
        cmocka_unit_test(a_long_legend_takes_at_most_a_quarter_of_its_figure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
