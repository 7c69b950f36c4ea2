#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/check.h"
#include "tests/scratch.h"
#include "tests/shell.h"
#include "tests/views/examples.h"
#include "views/charts/charts.h"
#include "views/command_line.h"
#include "views/export/report.h"

static const char AWKWARD[] = "'a' \"b\" `echo c` @d $e 5%s_f^g \\n";

static void need_gnuplot(void) {
    if (!OUTPUT_OF("gnuplot", "--version")) skip();
}

static void two_runs(void) {
    example_full_run("bits=32 budget=1%", "mass=0.5 step_us=40 dense_us=200");
    example_full_run("bits=64 budget=1%", "mass=0.75 step_us=60 dense_us=200");
}

static void each_format_comes_with_data_and_script(void **state) {
    (void)state;
    need_gnuplot();
    two_runs();
    SCOPED_CHART(chart);
    assert_ok(chart_curve(example_runs(), &(CurveSpec){"bits", "mass"}, &chart, &test_error));
    static const char *const FORMATS[][2] = {{"a.pdf", "%PDF"}, {"a.png", "\x89PNG"}, {"a.svg", "<?xml"}};
    for (int i = 0; i < 3; i++) {
        assert_ok(export_chart(&chart, scratch_path(FORMATS[i][0]), (FigureSize)i, &test_error));
        assert_memory_equal(scratch_read(scratch_path(FORMATS[i][0]), NULL), FORMATS[i][1], 4);
    }
    assert_string_equal(scratch_read(scratch_path("a.csv"), NULL),
                        "line,bits,mass,error,newest_run\nbinarypc,32,0.5,,1\nbinarypc,64,0.75,,2\n");
    assert_contains(scratch_read(scratch_path("a.gp"), NULL), "2 stored runs:\n#   1 2\n");

    // The script alone draws the same again.
    const char *drawn = scratch_read(scratch_path("a.svg"), NULL);
    unlink(scratch_path("a.svg"));
    unlink(scratch_path("a.csv"));
    assert_non_null(OUTPUT_OF("env", "-C", scratch_path("."), "gnuplot", "a.gp"));
    assert_string_equal(scratch_read(scratch_path("a.svg"), NULL), drawn);
}

static void users_text_reaches_the_figure_as_it_is(void **state) {
    (void)state;
    need_gnuplot();
    two_runs();
    SCOPED_CHART(chart);
    assert_ok(chart_latency(example_runs(), &chart, &test_error));
    chart.title = chart.y.names[0] = chart.traces[0].name = AWKWARD;
    chart.subject = "one\ntwo <&>";
    const char *path = scratch_path("|it's \"odd\" `x`.svg");
    assert_ok(export_chart(&chart, path, SIZE_PAGE, &test_error));
    const char *figure = scratch_read(path, NULL);
    int count = 0;
    for (const char *at = figure; (at = strstr(at, AWKWARD)); at++) count += at[strlen(AWKWARD)] == '<';
    assert_in_range(count, 3, 4); // the title, the tick and the legend, which SVG may also give as a tooltip
    assert_contains(figure, "one\uFFFDtwo &lt;&amp;>");
    unlink(path);
    assert_non_null(OUTPUT_OF("env", "-C", scratch_path("."), "gnuplot", scratch_path("|it's \"odd\" `x`.gp")));
    assert_int_equal(access(path, F_OK), 0);
}

static void lines_that_share_a_colour_differ_in_dashes(void **state) {
    (void)state;
    need_gnuplot();
    for (int sink = 0; sink <= TRACE_COLOURS; sink++) example_run(label_of("bits=8 sink=%d", sink).text, "mass=0.5");
    SCOPED_CHART(chart);
    assert_ok(chart_curve(example_runs(), &(CurveSpec){"bits", "mass"}, &chart, &test_error));
    assert_ok(export_chart(&chart, scratch_path("many.svg"), SIZE_PAGE, &test_error));
    assert_contains(scratch_read(scratch_path("many.gp"), NULL), "\"#0072B2\" dashtype 2");
    assert_contains(scratch_read(scratch_path("many.gp"), NULL), "\"#0072B2\" pointtype");
}

static void without_gnuplot_the_data_and_script_remain(void **state) {
    (void)state;
    two_runs();
    SCOPED_CHART(chart);
    assert_ok(chart_series(example_runs(), "residual", &chart, &test_error));
    char programs[8192];
    const char *before = getenv("PATH");
    snprintf(programs, sizeof programs, "%s", before ? before : "");
    setenv("PATH", scratch_folder("empty"), 1);
    const Status status = export_chart(&chart, scratch_path("b.pdf"), SIZE_COLUMN, &test_error);
    setenv("PATH", programs, 1);
    assert_int_equal(status, STATUS_FAILED);
    assert_contains(test_error.message, "apt-get install gnuplot");
    assert_contains(scratch_read(scratch_path("b.csv"), NULL), "bits 64,0,1,,2");
    assert_contains(scratch_read(scratch_path("b.gp"), NULL), "pdfcairo");
    assert_int_equal(access(scratch_path("b.pdf"), F_OK), -1);
    assert_refused(export_chart(&chart, scratch_path("b.jpg"), SIZE_COLUMN, &test_error), ".pdf, .svg or .png");
    assert_refused(export_chart(&chart, scratch_path("no/b.pdf"), SIZE_COLUMN, &test_error), "cannot write");
}

static const char *written(const Table *table, const char *name) {
    assert_ok(export_table(table, scratch_path(name), &test_error));
    return scratch_read(scratch_path(name), NULL);
}

static void tables_keep_text_as_text(void **state) {
    (void)state;
    SCOPED_TABLE(table);
    assert_ok(table_create(&table, 3, 2, &test_error));
    table_set_text(&table, 0, 0, "name", NULL);
    table_set_text(&table, 0, 1, "step", "step_us");
    table_set_text(&table, 1, 0, "=1+1,\"x\"", NULL);
    table_set_number(&table, 1, 1, UNIT_MICROSECONDS, -2.5);
    table_set_text(&table, 2, 0, "[a|b]_5%\\\n", NULL);
    assert_string_equal(written(&table, "t.csv"), "name,step_us\n\"'=1+1,\"\"x\"\"\",-2.5\n[a|b]_5%\\\uFFFD,\n");
    assert_contains(written(&table, "t.md"),
                    "|---|--:|\n| =1+1,\"x\" | -2.50 µs |\n| \\[a\\|b\\]\\_5%\\\\\uFFFD |  |\n");
    assert_contains(written(&table, "t.tex"),
                    "& -2.50 $\\mu$s \\\\\n{[}a\\textbar{}b]\\_5\\%\\textbackslash{}? &  \\\\\n");
}

static void a_maps_data_has_whole_counts_and_no_made_up_zeros(void **state) {
    (void)state;
    example_run("keys=131072 depth=0%", "needle_recall=0.5");
    example_run("keys=1000 depth=50%", "needle_recall=0");
    const MapSpec spec = needle_map_spec(example_runs());
    SCOPED_CHART(chart);
    assert_ok(chart_map(example_runs(), &spec, &chart, &test_error));
    assert_ok(export_chart(&chart, scratch_path("map.csv"), SIZE_COLUMN, &test_error));
    assert_contains(scratch_read(scratch_path("map.csv"), NULL), "\n1000,0%,,,\n131072,0%,0.5,1,1\n1000,50%,0,1,2\n");
}

static void a_command_line_survives_the_shell(void **state) {
    (void)state;
    static const char SOURCE[] = "/data/it's $HOME `x` é\n.pt";
    SCOPED_ARENA(arena);
    Settings settings = example_run("bits=32 budget=2%", "")->params;
    assert_string_equal(command_line(&settings, &arena), "keysieve run gen:needle --method binarypc --bits 32");
    assert_contains(command_line(&example_run("method=dosa top-k=2048", "")->params, &arena), "--top-k 2048");
    assert_ok(settings_set(&settings, "source", SOURCE, &test_error));
    const char *script = arena_print(&arena, "keysieve() { printf %%s \"$2\"; }; %s", command_line(&settings, &arena));
    assert_string_equal(OUTPUT_OF("bash", "-c", script), SOURCE);
    assert_int_equal(command_line_break("keysieve run a --bits 32 --eas 5%", 28), strlen("keysieve run a --bits 32 "));
}

static void a_report_says_how_its_runs_were_made(void **state) {
    (void)state;
    need_gnuplot();
    for (int seed = 1; seed <= 2; seed++) {
        Result *run =
            example_run(label_of("seed=%d cache=cold timing=full", seed).text, "mass=0.5 step_us=9 spread=0.02");
        assert_ok(settings_set(&run->facts, "build", "1.2.3", &test_error));
        assert_ok(settings_set(&run->facts, "evaluated_queries", "64", &test_error));
    }
    Result *answer = example_run("source=some/model task=single", "accuracy=1");
    assert_ok(settings_set(&answer->facts, "model", "some/model", &test_error));
    SCOPED_VERDICT(verdict);
    assert_ok(verdict_make(example_runs(), &(Requirement){.text = "anything"}, &verdict, &test_error));
    assert_ok(export_report(example_runs(), &verdict, scratch_path("report"), &test_error));
    const char *text = scratch_read(scratch_path("report/report.md"), NULL);
    static const char *const PARTS[] = {"keysieve 1.2.3", "on Test device",      "gen:needle is generated",
                                        "seeds: 1 and 2", "queries per run: 64", "cold caches",
                                        "at most 2.0%",   "(01-latency.png)"};
    for (size_t i = 0; i < sizeof PARTS / sizeof *PARTS; i++) assert_contains(text, PARTS[i]);
    assert_contains(text, "greedy replies of some/model");
    assert_null(strstr(text, "captured from"));
    assert_int_equal(access(scratch_path("report/01-latency.pdf"), F_OK), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(each_format_comes_with_data_and_script, examples_free),
        cmocka_unit_test_teardown(users_text_reaches_the_figure_as_it_is, examples_free),
        cmocka_unit_test_teardown(lines_that_share_a_colour_differ_in_dashes, examples_free),
        cmocka_unit_test_teardown(without_gnuplot_the_data_and_script_remain, examples_free),
        cmocka_unit_test(tables_keep_text_as_text),
        cmocka_unit_test_teardown(a_maps_data_has_whole_counts_and_no_made_up_zeros, examples_free),
        cmocka_unit_test_teardown(a_command_line_survives_the_shell, examples_free),
        cmocka_unit_test_teardown(a_report_says_how_its_runs_were_made, examples_free),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
