// The commands, as a script would use them.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/numbers.h"
#include "tests/app/program.h"
#include "tests/check.h"
#include "tests/decimal_comma.h"
#include "tests/scratch.h"

#define SMALL "gen:needle", "--keys", "512", "--dim", "32", "--queries", "4"
#define UNTIMED "--timing", "off"
static const char CLEAN[] = TEST_DATA "/same/clean.safetensors";

static void a_run_is_stored_shown_and_repeated(void **state) {
    (void)state;
    json_t *run = KEYSIEVE_JSON("run", SMALL, "--budget=0.05", "--backend", "reference");
    assert_string_equal(json_text_at(run, "method"), "binarypc");
    assert_string_equal(json_text_at(run, "backend"), "reference");
    assert_string_equal(json_text_at(run, "params.budget"), "5%");
    assert_string_equal(json_text_at(run, "facts.data"), "generated");
    assert_true(json_is_integer(json_at(run, "params.bits")));
    assert_near(json_number_at(run, "metrics.keys_read"), 26, 0);
    assert_near(json_number_at(run, "series.residual.y.0"), 1, 1e-6);
    assert_true(json_number_at(run, "timings.step_us") > 0 && json_object_size(json_at(run, "timings.stages_us")) > 0);
    assert_true(json_equal(KEYSIEVE_JSON("show", "1"), run));
    assert_contains(KEYSIEVE("show", "1").out, "mass kept");
    assert_true(json_equal(json_at(KEYSIEVE_JSON("rerun", "1", UNTIMED), "metrics"), json_at(run, "metrics")));
    assert_near(json_number_at(KEYSIEVE_JSON("rerun", "2", "--bits", "32"), "params.keys"), 512, 0);
    json_t *found = KEYSIEVE_JSON("runs", "bits=64", "mass>0");
    assert_int_equal(json_array_size(found), 2);
    assert_near(json_number_at(found, "0.id"), 2, 0);
    assert_contains(KEYSIEVE("runs", "--limit", "1").err, "1 of 3 runs");
}

static void bad_usage_has_status_2_and_stores_nothing(void **state) {
    (void)state;
    assert_usage_error("neither a command nor a workload", "rnu");
    assert_usage_error("needs WORKLOAD", "run");
    assert_usage_error("one word too many", "run", SMALL, "more");
    assert_usage_error("no flag --colour", "run", SMALL, "--colour", "red");
    assert_usage_error("no flag -z", "run", SMALL, "-z");
    assert_usage_error("did you mean --budget", "run", SMALL, "--budg", "5");
    assert_usage_error("--bits needs a value", "run", SMALL, "--bits");
    assert_usage_error("--json takes no value", "run", SMALL, "--json=yes");
    assert_usage_error("from 1 to 256", "run", SMALL, "--bits", "257");
    assert_usage_error("--bits does not apply to dense", "run", SMALL, "--method", "dense", "--bits", "8");
    assert_usage_error("--keys does not apply", "run", CLEAN, "--keys", "8");
    assert_usage_error("dosa", "run", SMALL, "--method", "dosa");
    assert_usage_error("NaN at [1, 17, 5]", "run", TEST_DATA "/refuse/nan-key.safetensors");
    assert_usage_error("cannot write", "run", SMALL, UNTIMED, "--save", scratch_path("no/folder"));
    assert_usage_error("--budget does not apply", "inspect", CLEAN, "--budget", "8");
    assert_usage_error("no layer 3", "inspect", CLEAN, "--layer", "3");
    assert_usage_error("needs -o FILE", "generate", SMALL);
    assert_usage_error("10 needles", "niah", "--keys", "1K,16", "--needles", "10");
    assert_usage_error("no 'needles' tensor", "niah", CLEAN);
    assert_usage_error("no run 1", "show", "1");
    assert_usage_error("not the number of a run", "rerun", "first");
    assert_usage_error("a filter reads like", "runs", "best");
    assert_usage_error("not a database", "runs", "--db", CLEAN);
    assert_int_equal(json_array_size(KEYSIEVE_JSON("runs")), 0);
}

static void a_file_is_found_again_and_its_change_noticed(void **state) {
    (void)state;
    static const char NAME[] = "it's \033[2J\xFF.safetensors";
    assert_int_equal(chdir(scratch_path("")), 0);
    assert_int_equal(KEYSIEVE("generate", SMALL, "-o", NAME).status, 0);
    json_t *from_file = KEYSIEVE_JSON("run", NAME, UNTIMED);
    assert_true(json_equal(json_at(from_file, "metrics"), json_at(KEYSIEVE_JSON("run", SMALL, UNTIMED), "metrics")));
    assert_string_equal(json_text_at(from_file, "facts.data"), "generated");
    assert_null(strchr(KEYSIEVE("show", "1").out, '\033'));
    assert_null(strchr(KEYSIEVE("inspect", NAME).out, '\033'));
    assert_null(strchr(KEYSIEVE("inspect", NAME, "--layer", "1").err, '\033'));
    assert_int_equal(KEYSIEVE("generate", SMALL, "--seed", "2", "-o", NAME).status, 0);
    assert_int_equal(chdir("/"), 0);
    assert_contains(KEYSIEVE("rerun", "1").err, "the workload has changed");
}

static void the_samples_are_real_and_consistent(void **state) {
    (void)state;
    json_t *found = KEYSIEVE_JSON("inspect", "sample:smollm2", "--layer", "18");
    assert_contains(json_text_at(found, "model"), "SmolLM2");
    assert_near(json_number_at(found, "layers.0.output_error"), 0, 1e-4);
    assert_contains(KEYSIEVE("inspect", CLEAN).out, "passed");
    json_t *dense = KEYSIEVE_JSON("run", "sample:smollm2", "--method", "dense", "--queries", "4", UNTIMED);
    assert_near(json_number_at(dense, "metrics.model_error"), 0, 1e-2);
    json_t *dosa = KEYSIEVE_JSON("run", "sample:indexer", "--queries", "1", UNTIMED);
    assert_near(json_number_at(dosa, "params.top-k"), 128, 0);
    assert_near(json_number_at(dosa, "metrics.mismatches"), 0, 0);
}

static void a_grid_is_a_run_for_each_cell(void **state) {
    (void)state;
    json_t *cells = KEYSIEVE_JSON("niah", "--keys", "256,512", "--depth", "0..100%:50%", "--repeats", "2", "--dim",
                                  "32", "--queries", "2");
    assert_int_equal(json_array_size(cells), 12);
    assert_string_equal(json_text_at(cells, "4.params.depth"), "50%");
    assert_true(json_number_at(cells, "4.params.keys") == 512 && json_number_at(cells, "10.params.seed") == 2);
    assert_string_equal(json_text_at(cells, "0.facts.grid"), json_text_at(cells, "11.facts.grid"));
    const char *folder = scratch_folder("prompts");
    assert_int_equal(KEYSIEVE("generate", SMALL, "--depth", "10%", "-o", scratch_path("prompts/a.safetensors")).status,
                     0);
    assert_int_equal(KEYSIEVE("generate", SMALL, "--depth", "90%", "-o", scratch_path("prompts/b.safetensors")).status,
                     0);
    json_t *files = KEYSIEVE_JSON("niah", folder);
    assert_string_equal(json_text_at(files, "1.facts.depth"), "90%");
    assert_string_not_equal(json_text_at(files, "0.facts.grid"), json_text_at(cells, "0.facts.grid"));
    assert_contains(KEYSIEVE("niah", folder).out, "90%");
}

static void a_decimal_comma_changes_no_output(void **state) {
    (void)state;
    static const char *const FILES[] = {"out", "plot.csv", "plot.gp", "plot.svg", "table.tex"};
    const char *texts[2][COUNT_OF(FILES)];
    build_comma_locale();
    for (int comma = 0; comma < 2; comma++) {
        setenv("LC_ALL", comma ? COMMA_LOCALE : "C", 1);
        program_use_new_database(NULL);
        json_t *run = KEYSIEVE_JSON("run", SMALL, UNTIMED, "--budget", "2.5%", "--strength", "1.25");
        assert_near(json_number_at(run, "params.strength"), 1.25, 0);
        assert_near(json_number_at(run, "metrics.keys_read"), 13, 0);
        assert_int_equal(KEYSIEVE("export", "residual", "-o", scratch_path("plot.svg")).status, 0);
        assert_int_equal(KEYSIEVE("export", "table", "-o", scratch_path("table.tex")).status, 0);
        assert_int_equal(KEYSIEVE("export", "residual", "mass>0.001").status, 0);
        for (int i = 0; i < COUNT_OF(FILES); i++) texts[comma][i] = scratch_read(scratch_path(FILES[i]), NULL);
    }
    unsetenv("LC_ALL");
    for (int i = 0; i < COUNT_OF(FILES); i++) assert_string_equal(texts[1][i], texts[0][i]);
}

static void the_program_describes_itself(void **state) {
    (void)state;
    assert_contains(KEYSIEVE("--help").out, "niah");
    assert_contains(KEYSIEVE("--version").out, "keysieve " KEYSIEVE_VERSION);
    assert_contains(KEYSIEVE("help", "run").out, "--budget N|P%");
    assert_contains(KEYSIEVE("help", "run").out, " spotlight,");
    assert_contains(KEYSIEVE("show", "-h").out, "--db FILE");
    assert_true(json_is_true(json_at(KEYSIEVE_JSON("doctor"), "found.cpu.ok")));
    setenv("KEYSIEVE_PYTHON", scratch_path("no-python"), 1);
    const ProgramRun outcome = KEYSIEVE("capture", "model", "-o", "file");
    assert_int_equal(outcome.status, 1);
    assert_contains(outcome.err, "KEYSIEVE_PYTHON");
    assert_true(json_is_false(json_at(KEYSIEVE_JSON("doctor"), "found.pytorch.ok")));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_run_is_stored_shown_and_repeated, program_use_new_database),
        cmocka_unit_test_setup(bad_usage_has_status_2_and_stores_nothing, program_use_new_database),
        cmocka_unit_test_setup(a_file_is_found_again_and_its_change_noticed, program_use_new_database),
        cmocka_unit_test(the_samples_are_real_and_consistent),
        cmocka_unit_test(a_grid_is_a_run_for_each_cell),
        cmocka_unit_test(a_decimal_comma_changes_no_output),
        cmocka_unit_test(the_program_describes_itself),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
