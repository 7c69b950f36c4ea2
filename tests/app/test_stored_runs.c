// The commands that work on stored runs, and those that describe the program.
#include <string.h>

#include "tests/app/program.h"
#include "tests/check.h"
#include "tests/scratch.h"
#include "tests/shell.h"

// Runs 1 to 3 vary the budget, and run 4 the hash length too.
static int store_runs(void **state) {
    static const char *const SETTINGS[][2] = {{"4", "16"}, {"8", "16"}, {"16", "16"}, {"16", "8"}};
    program_use_new_database(state);
    for (int i = 0; i < 4; i++)
        KEYSIEVE_JSON("run", "gen:needle", "--keys", "256", "--queries", "2", "--budget", SETTINGS[i][0], "--bits",
                      SETTINGS[i][1]);
    return 0;
}

static int lines_of(const char *name) {
    int lines = 0;
    for (const char *at = scratch_read(scratch_path(name), NULL); *at; at++) lines += *at == '\n';
    return lines;
}

static void export_takes_the_latest_run_and_those_related(void **state) {
    (void)state;
    assert_contains(KEYSIEVE("export", "residual").out, "bits 8");
    assert_contains(KEYSIEVE("export", "latency", "1", "2").out, "budget 8");
    assert_int_equal(
        KEYSIEVE("export", "curve", "--x", "budget", "--y", "mass", "--by", "bits", "-o", scratch_path("a.csv")).status,
        0);
    assert_int_equal(lines_of("a.csv"), 5);
    assert_int_equal(KEYSIEVE("export", "curve", "--x", "bits", "--y", "mass", "-o", scratch_path("b.csv")).status, 0);
    assert_int_equal(lines_of("b.csv"), 3);
    assert_int_equal(KEYSIEVE("export", "table", "bits=16", "-o", scratch_path("c.csv")).status, 0);
    assert_int_equal(lines_of("c.csv"), 4);
    assert_contains(scratch_read(scratch_path("c.csv"), NULL), ",bits,"); // although the runs share it
    assert_contains(scratch_read(scratch_path("c.csv"), NULL), ",device,");
    assert_contains(KEYSIEVE("export", "curve", "--x", "bits", "--y", "mass", "--over", "budget").out,
                    "3 values of budget");
}

static void export_says_what_is_wrong(void **state) {
    (void)state;
    assert_usage_error("niah, residual", "export", "pie");
    assert_usage_error("needs --y", "export", "curve", "--x", "bits");
    assert_usage_error("takes no --by", "export", "latency", "--by", "bits");
    assert_usage_error("no stored run", "export", "survival");
    assert_usage_error("matches", "export", "residual", "bits=99");
    assert_usage_error("--size takes", "export", "residual", "--size", "huge");
    assert_usage_error(".pdf", "export", "residual", "-o", scratch_path("a.jpg"));
    assert_usage_error("-o DIR", "report");
}

static void compare_shows_changes_from_the_first(void **state) {
    (void)state;
    assert_int_equal(KEYSIEVE("compare", "1", "3", "-o", scratch_path("d.csv")).status, 0);
    assert_contains(scratch_read(scratch_path("d.csv"), NULL), "\nkeys_read,4,16,12\n");
    assert_contains(KEYSIEVE("compare", "3", "4").out, "Key residual by bit");
    assert_near(json_number_at(KEYSIEVE_JSON("compare", "4", "1"), "0.id"), 4, 0);
    assert_usage_error("no run 9", "compare", "1", "9");
}

static void tags_and_deletions_are_all_or_nothing_and_can_be_undone(void **state) {
    (void)state;
    assert_usage_error("no run 99", "tag", "final", "1", "99");
    assert_usage_error("commas", "tag", "a,b", "1");
    assert_int_equal(json_array_size(KEYSIEVE_JSON("runs", "tag=final")), 0);
    assert_int_equal(KEYSIEVE("tag", "final", "budget=16").status, 0);
    assert_int_equal(KEYSIEVE("note", "it's'); DROP TABLE runs; --", "3").status, 0);
    assert_near(json_number_at(KEYSIEVE_JSON("runs", "note~DROP"), "0.id"), 3, 0);
    assert_contains(KEYSIEVE("show", "3").out, "DROP TABLE");
    assert_contains(json_text_at(KEYSIEVE_JSON("show", "3"), "note"), "DROP TABLE");
    assert_string_equal(json_text_at(KEYSIEVE_JSON("runs", "id=4"), "0.tags.0"), "final");
    assert_string_equal(KEYSIEVE("delete", "tag=final").out, "3 4\n");
    assert_usage_error("no run 3", "show", "3");
    assert_int_equal(KEYSIEVE("delete", "--undo", "3", "4").status, 0);
    assert_int_equal(KEYSIEVE("tag", "--remove", "final", "4").status, 0);
    assert_int_equal(json_array_size(KEYSIEVE_JSON("runs", "tag=final")), 1);
}

static void a_needle_map_is_the_newest_grid(void **state) {
    (void)state;
    KEYSIEVE_JSON("niah", "--keys", "256,512", "--depth", "0%,50%", "--queries", "2", "--method", "dense");
    KEYSIEVE_JSON("niah", "--keys", "256", "--depth", "0%,50%", "--queries", "2", "--method", "topk", "--budget",
                  "100%");
    assert_int_equal(KEYSIEVE("export", "niah", "-o", scratch_path("e.csv")).status, 0);
    assert_contains(scratch_read(scratch_path("e.csv"), NULL),
                    "keys,depth,needle_recall,runs,newest_run\n256,0%,1,1,9\n");
    assert_int_equal(lines_of("e.csv"), 3);
    assert_int_equal(KEYSIEVE("export", "niah", "--minus", "method=dense", "-o", scratch_path("e.csv")).status, 0);
    assert_contains(scratch_read(scratch_path("e.csv"), NULL), "256,50%,0,1,10\n");
    assert_contains(KEYSIEVE("export", "niah", "--minus", "method=dense").out, "Subtracted: gen:needle");

    const char *other = scratch_path("sweep.db");
    KEYSIEVE_JSON("sweep", "gen:needle", "--keys", "256,512", "--depth", "0%,50%", "--queries", "2", "--timing", "off",
                  "--db", other);
    assert_contains(KEYSIEVE("export", "niah", "--db", other, "-o", scratch_path("f.csv")).err, "from 4 runs");
}

static const char *completed(const char *line) {
    static const char SCRIPT[] = "source \"$0\"; COMP_LINE=$1; COMP_POINT=${#1}; read -ra COMP_WORDS <<< \"$1\"; "
                                 "_keysieve; echo -n \"${COMPREPLY[*]}\"";
    const char *text = KEYSIEVE("completion").out;
    return OUTPUT_OF("bash", "-c", SCRIPT, scratch_write("completion", text, strlen(text)), line);
}

static void the_manual_and_completion_follow_the_rows(void **state) {
    (void)state;
    const char *manual = KEYSIEVE("manual").out;
    assert_contains(manual, "\\-\\-bits");
    assert_contains(manual, "keysieve export");
    assert_contains(manual, "(baseline)");
    assert_string_equal(completed("keysieve expo"), "export");
    assert_string_equal(completed("keysieve run sample:smo"), "smollm2");
    assert_string_equal(completed("keysieve run gen:needle --bud"), "--budget");
    assert_string_equal(completed("keysieve --group "), "max sum head mass");
    assert_string_equal(completed("keysieve export res"), "residual");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(export_takes_the_latest_run_and_those_related),
        cmocka_unit_test(export_says_what_is_wrong),
        cmocka_unit_test(compare_shows_changes_from_the_first),
        cmocka_unit_test(tags_and_deletions_are_all_or_nothing_and_can_be_undone),
        cmocka_unit_test(a_needle_map_is_the_newest_grid),
        cmocka_unit_test(the_manual_and_completion_follow_the_rows),
    };
    return cmocka_run_group_tests(tests, store_runs, NULL);
}
