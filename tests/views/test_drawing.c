#include <locale.h>
#include <string.h>

#include "tests/check.h"
#include "tests/views/examples.h"
#include "views/charts/charts.h"
#include "views/terminal/draw.h"
#include "views/text.h"

static const char *drawn_text(const char *text, int width, Look look) {
    SCOPED_CANVAS(canvas);
    assert_ok(canvas_reset(&canvas, width, 1, look, &test_error));
    area_text(canvas_area(&canvas), 0, 0, PLAIN, text);
    return canvas_text(&canvas);
}

static void text_cannot_drive_the_terminal(void **state) {
    (void)state;
    const Look unicode = {.unicode = true};
    assert_string_equal(drawn_text("a\033[2Jb\n\xC2\x9B", 20, unicode), "a\uFFFD[2Jb\uFFFD\uFFFD\n");
    assert_string_equal(drawn_text("\xC0\xAF\xFF\xE2\x80", 20, unicode), "\uFFFD\uFFFD\uFFFD\uFFFD\n");
    assert_string_equal(drawn_text("3 µs ─ é", 20, (Look){0}), "3 us - ?\n");
    assert_string_equal(drawn_text("too long", 5, unicode), "too …\n");
}

static void half_a_wide_glyph_never_stays(void **state) {
    (void)state;
    if (!setlocale(LC_CTYPE, "C.UTF-8")) skip();
    SCOPED_CANVAS(canvas);
    assert_ok(canvas_reset(&canvas, 6, 1, (Look){.unicode = true}, &test_error));
    assert_int_equal(area_text(canvas_area(&canvas), 0, 0, PLAIN, "日本語"), 6);
    area_put(canvas_area(&canvas), 1, 0, PLAIN, 'a');
    area_put(canvas_area(&canvas), 2, 0, PLAIN, 'b');
    assert_string_equal(canvas_text(&canvas), " ab 語\n");
    setlocale(LC_CTYPE, "C");
}

static const char *drawn_chart(const Chart *chart, int width, int height) {
    SCOPED_CANVAS(canvas);
    assert_ok(canvas_reset(&canvas, width, height, (Look){0}, &test_error));
    draw_chart(canvas_area(&canvas), chart, NULL);
    return canvas_text(&canvas);
}

static void points_land_on_their_ticks(void **state) {
    (void)state;
    example_run("bits=8", "mass=0");
    example_run("bits=16", "mass=1");
    example_run("bits=24", "mass=0.5");
    SCOPED_CHART(chart);
    assert_ok(chart_curve(example_runs(), &(CurveSpec){"bits", "mass"}, &chart, &test_error));
    chart.traces[0].style = TRACE_DOTS;
    assert_string_equal(drawn_chart(&chart, 25, 8), "  1+          *\n"
                                                    "   |\n"
                                                    "0.5+                    *\n"
                                                    "   |\n"
                                                    "  0+*\n"
                                                    "   ++---------+---------+\n"
                                                    "    8        16        24\n"
                                                    "* binarypc\n");
}

static void bars_are_as_long_as_their_times(void **state) {
    (void)state;
    example_full_run("bits=64", "step_us=60 dense_us=120");
    SCOPED_CHART(chart);
    assert_ok(chart_latency(example_runs(), &chart, &test_error));
    const char *text = drawn_chart(&chart, 41, 5);
    assert_contains(text, "binarypc aaaabbcccccc 60.0 us\n");
    assert_contains(text, "dense    dddddddddddddddddddddddd 120 us\n");
}

static void a_far_longer_dense_bar_is_broken(void **state) {
    (void)state;
    example_full_run("bits=64", "step_us=60 dense_us=1200");
    SCOPED_CHART(chart);
    assert_ok(chart_latency(example_runs(), &chart, &test_error));
    assert_contains(drawn_chart(&chart, 35, 5), "aaaabbcccccc 60.0 us\ndense    dddddddddddddd//dd 1.20 ms\n");
    assert_contains(chart.note, "not to scale");
}

static void a_crowded_map_shows_its_worst(void **state) {
    (void)state;
    for (int depth = 0; depth < 8; depth++)
        example_run(label_of("keys=1024 depth=%d%%", depth).text, depth == 5 ? "needle_recall=0" : "needle_recall=1");
    const MapSpec spec = needle_map_spec(example_runs());
    SCOPED_CHART(chart);
    assert_ok(chart_map(example_runs(), &spec, &chart, &test_error));
    assert_contains(drawn_chart(&chart, 8, 4), "0% #####\n4% .....\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_cannot_drive_the_terminal),
        cmocka_unit_test(half_a_wide_glyph_never_stays),
        cmocka_unit_test_teardown(points_land_on_their_ticks, examples_free),
        cmocka_unit_test_teardown(bars_are_as_long_as_their_times, examples_free),
        cmocka_unit_test_teardown(a_far_longer_dense_bar_is_broken, examples_free),
        cmocka_unit_test_teardown(a_crowded_map_shows_its_worst, examples_free),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
