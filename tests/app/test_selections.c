// Which runs a figure, table or merge takes: all that were meant, and never unlike ones as one.
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "db/replicate.h"
#include "db/sql.h"
#include "engine/base/numbers.h"
#include "tests/app/program.h"
#include "tests/check.h"
#include "tests/engine/loaded.h"
#include "tests/scratch.h"
#include "views/format.h"

#define UNTIMED "--timing", "off", "--backend", "cpu"
#define SMALL "gen:needle", "--keys", "128", "--dim", "16", "--queries", "2", UNTIMED
#define CURVE "export", "curve", "--x", "budget", "--y", "mass"

static int count_runs(const char *filter) {
    return (int)json_array_size(KEYSIEVE_JSON("runs", filter));
}

static int count_lines(const char *text) {
    int lines = 0;
    for (; *text; text++) lines += *text == '\n';
    return lines;
}

static const char *capture(const char *name, const char *seed) {
    assert_int_equal(
        KEYSIEVE("generate", "gen:needle", "--keys", "128", "--dim", "16", "--seed", seed, "-o", scratch_path(name))
            .status,
        0);
    return scratch_path(name);
}

// The curve's points, as CSV.
static const char *curve_data(void) {
    assert_int_equal(KEYSIEVE(CURVE, "-o", scratch_path("curve.csv")).status, 0);
    return scratch_read(scratch_path("curve.csv"), NULL);
}

static void a_file_captured_again_gets_a_line_of_its_own(void **state) {
    (void)state;
    json_t *old = KEYSIEVE_JSON("sweep", capture("a", "1"), UNTIMED, "--budget", "4,8", "--fit-seed", "1,2");
    json_t *new = KEYSIEVE_JSON("sweep", capture("a", "2"), UNTIMED, "--budget", "4,8", "--fit-seed", "2,3");
    const char *data = curve_data();
    assert_int_equal(count_lines(data), 1 + 4);
    assert_contains(data, label_of("input_hash %.6s,8,", json_text_at(old, "0.facts.input_hash")).text);
    assert_contains(data, label_of("input_hash %.6s,8,", json_text_at(new, "0.facts.input_hash")).text);
    assert_contains(KEYSIEVE("compare", "3", "5").out, "input_hash");
    assert_null(strstr(KEYSIEVE("compare", "1", "2").out, "input_hash"));
    assert_usage_error("differ in input_hash", "export", "map", "--x", "budget", "--y", "fit-seed", "--value", "mass");

    // The same data written anew is the same line.
    KEYSIEVE_JSON("sweep", capture("a", "2"), UNTIMED, "--budget", "16");
    assert_contains(curve_data(), label_of("input_hash %.6s,16,", json_text_at(new, "0.facts.input_hash")).text);
}

static void a_basis_fitted_again_gets_a_line_of_its_own(void **state) {
    (void)state;
    const char *basis = scratch_path("basis");
    for (int i = 0; i < 2; i++) {
        assert_int_equal(KEYSIEVE("calibrate", capture("b", i ? "2" : "1"), "-o", basis).status, 0);
        KEYSIEVE_JSON("sweep", SMALL, "--basis", basis, "--seed", "1,2");
    }
    assert_int_equal(count_lines(curve_data()), 1 + 2);
    assert_contains(curve_data(), "files_hash");
}

static void an_optional_parameter_separates_runs(void **state) {
    (void)state;
    KEYSIEVE_JSON("sweep", SMALL, "--budget", "4,8", "--seed", "1,2");
    KEYSIEVE_JSON("sweep", SMALL, "--budget", "4,8", "--seed", "1,2", "--skip-queries", "16");
    assert_int_equal(count_lines(curve_data()), 1 + 4);
    assert_contains(curve_data(), "skip-queries 16,4,");
    assert_contains(KEYSIEVE("compare", "1", "5").out, "skip-queries");
}

static void a_models_text_and_type_separate_runs(void **state) {
    (void)state;
    static const char *const FACTS[] = {"text=a.txt dtype=float32", "text=b.txt dtype=float32",
                                        "text=a.txt dtype=bfloat16"};
    Store *store = NULL;
    assert_ok(store_open(NULL, &store, &test_error));
    for (int i = 0; i < COUNT_OF(FACTS); i++) {
        Result run = {.params = settings_of_pairs("source=some/model method=topk budget=8"),
                      .facts = settings_of_pairs(FACTS[i])};
        values_set(&run.metrics, "mass", i);
        assert_ok(store_save(store, &run, &test_error));
    }
    store_close(store);
    assert_int_equal(count_lines(curve_data()), 1 + 3);
    assert_contains(KEYSIEVE("compare", "1", "3").out, "bfloat16");
}

static void lines_over_different_workloads_carry_a_warning(void **state) {
    (void)state;
    const char *first = capture("first", "1"), *second = capture("second", "2"), *figure = scratch_path("over.csv");
    KEYSIEVE_JSON("sweep", first, second, UNTIMED, "--method", "topk", "--budget", "4,8");
    KEYSIEVE_JSON("sweep", first, UNTIMED, "--method", "quest", "--budget", "4,8");
#define OVER CURVE, "--by", "method", "--over", "source"
    assert_contains(KEYSIEVE(OVER).out, "Warning: the points average different sets of source");
    assert_contains(KEYSIEVE(OVER, "-o", figure).err, "different sets of source (from 1 to 2");
    KEYSIEVE_JSON("sweep", second, UNTIMED, "--method", "quest", "--budget", "4,8");
    assert_null(strstr(KEYSIEVE(OVER).out, "Warning"));
    KEYSIEVE_JSON("sweep", capture("first", "3"), UNTIMED, "--method", "topk,quest", "--budget", "4,8");
    assert_contains(KEYSIEVE(OVER).out, "topk, newest data");
}

static void a_sweep_is_selected_with_the_runs_that_it_reused(void **state) {
    (void)state;
    Store *store = NULL;
    KEYSIEVE_JSON("run", SMALL, "--budget", "2");
    KEYSIEVE_JSON("run", SMALL, "--budget", "99");
    assert_ok(store_open(NULL, &store, &test_error));
    assert_ok(sql_execute(store, "UPDATE fields SET text = 'explore-detail' WHERE name = 'origin'", &test_error));
    store_close(store);
    const char *sweep = json_text_at(KEYSIEVE_JSON("sweep", SMALL, "--budget", "1..4"), "0.facts.sweep");
    assert_contains(KEYSIEVE("sweep", SMALL, "--budget", "1..4").err, label_of("sweep=%s", sweep).text);
    assert_int_equal(count_runs("origin=sweep"), 4);
    assert_int_equal(count_lines(KEYSIEVE("export", "table").out), 1 + 4);
    KEYSIEVE_JSON("sweep", SMALL, "--budget", "4,5");
    assert_int_equal(count_runs(label_of("sweep=%s", sweep).text), 4);
    assert_string_equal(json_text_at(KEYSIEVE_JSON("show", "1"), "facts.origin"), "explore-detail");
}

static void merge_brings_later_tags_and_notes(void **state) {
    (void)state;
    KEYSIEVE_JSON("sweep", SMALL, "--budget", "1..3");
    assert_int_equal(KEYSIEVE("note", "ours", "2", "3").status, 0);
    const char *copy = scratch_copy("copy.db", getenv("KEYSIEVE_DB")), *twin = scratch_path("twin.db");
    assert_int_equal(KEYSIEVE("tag", "final", "1", "--db", copy).status |
                         KEYSIEVE("note", "theirs", "1", "2", "--db", copy).status |
                         KEYSIEVE("note", "ours, checked", "3", "--db", copy).status,
                     0);
    for (int round = 0; round < 2; round++) {
        json_t *counts = KEYSIEVE_JSON("merge", copy);
        assert_near(json_number_at(counts, "added"), 0, 0);
        assert_near(json_number_at(counts, "annotated"), round ? 0 : 3, 0);
        json_t *runs = KEYSIEVE_JSON("runs");
        assert_string_equal(json_text_at(runs, "2.tags.0"), "final");
        assert_string_equal(json_text_at(runs, "2.note"), "theirs");
        assert_string_equal(json_text_at(runs, "1.note"), "ours; theirs");
        assert_string_equal(json_text_at(runs, "0.note"), "ours, checked");
    }
    // A run of a point that is here already is left out, but what was said of it is not.
    const char *sweep = json_text_at(KEYSIEVE_JSON("sweep", SMALL, "--budget", "3,4", "--db", twin), "0.facts.sweep");
    assert_int_equal(KEYSIEVE("tag", "twin", "1", "--db", twin).status, 0);
    assert_near(json_number_at(KEYSIEVE_JSON("merge", twin), "added"), 1, 0);
    assert_near(json_number_at(KEYSIEVE_JSON("runs", "tag=twin"), "0.id"), 3, 0);
    assert_int_equal(count_runs(label_of("sweep=%s", sweep).text), 2);
}

// In a process of its own, since a program that this one starts inherits its peak of memory.
static void replicate(const char *sql, int64_t total) {
    const pid_t child = fork();
    Store *store = NULL;
    if (child == 0)
        _exit(store_open(NULL, &store, &test_error) || store_replicate(store, total, &test_error) ||
              sql_execute(store, sql, &test_error));
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
}

// The sanitizer holds on to freed memory.
static void assert_grew_little(ProgramRun small, ProgramRun large) {
    assert_int_equal(small.status | large.status, 0);
#ifndef __SANITIZE_ADDRESS__
    assert_in_range(large.peak_kib, 0, small.peak_kib + (8 << 10));
#endif
}

static void a_figure_of_a_large_store_is_complete_or_refused(void **state) {
    (void)state;
    Store *store = NULL;
    assert_ok(store_open(NULL, &store, &test_error));
    Result run = {.params = settings_of_pairs("method=quest bits=8 budget=4")};
    values_set(&run.metrics, "mass", 0.5);
    assert_ok(store_save(store, &run, &test_error));
    store_close(store);
    // The oldest and the newest run are the two lines, and all between them have other bits.
    replicate("UPDATE fields SET text = 'topk' WHERE run = 12000 AND name = 'method';"
              "UPDATE fields SET text = '9', number = 9 WHERE run BETWEEN 2 AND 11999 AND name = 'bits'",
              12000);
    const char *table = scratch_path("large.csv");
    assert_int_equal(KEYSIEVE(CURVE, "--by", "method", "-o", table).status, 0);
    assert_contains(scratch_read(table, NULL), "quest,4,0.5,,1\ntopk,4,0.5,,12000\n");
    assert_usage_error("12000 runs match", CURVE, "--by", "bits,method");
    const ProgramRun few = KEYSIEVE("runs", "--limit", "100"), all = KEYSIEVE("runs", "--limit", "0");
    assert_grew_little(few, all);
    assert_int_equal(count_lines(all.out), 1 + 12000);
    assert_int_equal(count_lines(KEYSIEVE("export", "table").out), 1 + 12000);
}

static void a_sweeps_memory_does_not_grow(void **state) {
    (void)state;
#define SEEDS                                                                                                          \
    "sweep", "gen:needle", "--keys", "512", "--queries", "1", "--method", "streaming", "--budget", "8", UNTIMED,       \
        "--json", "--seed"
    const ProgramRun few = KEYSIEVE(SEEDS, "1..2");
    assert_grew_little(few, KEYSIEVE(SEEDS, "3..250"));
}

static void the_releases_database_gains_the_views_new_columns(void **state) {
    (void)state;
    size_t size = 0;
    const char *before = scratch_read(TEST_DATA "/version1/runs.db", &size),
               *copy = scratch_write("old.db", before, size);
    KEYSIEVE_JSON("merge", copy);
    assert_memory_equal(scratch_read(copy, NULL), before, size);
    Store *store = NULL;
    int64_t number = 0;
    static const char NEW_COLUMNS[] = "SELECT count(*) FROM results WHERE keys_read > 0 AND input_hash IS NOT NULL";
    static const char OLD_PLACE[] = "SELECT cid FROM pragma_table_info('results') WHERE name = 'note'";
    assert_ok(store_open_unchanged(copy, &store, &test_error));
    assert_int_equal(sql_integer(store, NEW_COLUMNS, &number, &test_error), STATUS_FAILED);
    assert_ok(sql_integer(store, OLD_PLACE, &number, &test_error));
    const int64_t place = number;
    store_close(store);
    assert_true(json_equal(KEYSIEVE_JSON("show", "1", "--db", copy), KEYSIEVE_JSON("show", "1")));
    assert_ok(store_open_unchanged(copy, &store, &test_error));
    assert_ok(sql_integer(store, NEW_COLUMNS, &number, &test_error));
    assert_true(number > 0);
    assert_ok(sql_integer(store, OLD_PLACE, &number, &test_error));
    assert_int_equal(number, place);
    assert_ok(sql_integer(store, "PRAGMA user_version", &number, &test_error));
    assert_int_equal(number, 1);
    store_close(store);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_file_captured_again_gets_a_line_of_its_own, program_use_new_database),
        cmocka_unit_test_setup(a_basis_fitted_again_gets_a_line_of_its_own, program_use_new_database),
        cmocka_unit_test_setup(an_optional_parameter_separates_runs, program_use_new_database),
        cmocka_unit_test_setup(a_models_text_and_type_separate_runs, program_use_new_database),
        cmocka_unit_test_setup(lines_over_different_workloads_carry_a_warning, program_use_new_database),
        cmocka_unit_test_setup(a_sweep_is_selected_with_the_runs_that_it_reused, program_use_new_database),
        cmocka_unit_test_setup(merge_brings_later_tags_and_notes, program_use_new_database),
        cmocka_unit_test_setup(a_figure_of_a_large_store_is_complete_or_refused, program_use_new_database),
        cmocka_unit_test_setup(a_sweeps_memory_does_not_grow, program_use_new_database),
        cmocka_unit_test_setup(the_releases_database_gains_the_views_new_columns, program_use_new_database),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
