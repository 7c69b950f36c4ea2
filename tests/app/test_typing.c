// A slip of the keyboard is forgiven, refused or warned of, and never changes the meaning in silence.
#include <string.h>

#include "engine/base/numbers.h"
#include "tests/app/program.h"
#include "tests/check.h"
#include "tests/scratch.h"
#include "views/format.h"

#define UNTIMED "--timing", "off", "--backend", "cpu"
#define SMALL "gen:needle", "--dim", "16", "--queries", "2", UNTIMED

static int count_runs(const char *filter) {
    return (int)json_array_size(KEYSIEVE_JSON("runs", filter));
}

static void store_twelve_runs(void) {
    KEYSIEVE_JSON("sweep", SMALL, "--keys", "256", "--bits", "16, 32 ,64", "--fit", "Greedy,REFINED", "--budget",
                  "2 %,4%");
}

static void slips_are_refused_with_the_likely_meaning(void **state) {
    (void)state;
    store_twelve_runs();
    assert_usage_error("did you mean 'budget'?", "delete", "bugdet!=2%");
    assert_usage_error("did you mean 'binarypc'?", "delete", "method!=binarpyc");
    assert_usage_error("has no value", "delete", "budget!=");
    assert_usage_error("not a number", "delete", "mass!=high");
    assert_usage_error("did you mean 90%", "delete", "mass<90");
    assert_int_equal(count_runs("id>0"), 12);
    assert_usage_error("'nonsense'", "export", "curve", "--x", "budget", "--y", "mass", "--by", "nonsense");
    assert_usage_error("none has 'top-k'", "export", "curve", "id>0", "--x", "budget", "--y", "mass", "--by", "top-k");
    assert_usage_error("takes no --by", "export", "table", "--by", "bits");
    assert_usage_error("did you mean '--fit-seed'?", "run", SMALL, "--fit_seed", "1");
    assert_usage_error("did you mean 90%", "recommend", SMALL, "--require", "mass>=90");
    assert_usage_error("did you mean 'cosine'?", "recommend", SMALL, "--require", "cosnie>=0.9");
    assert_usage_error("did you mean --timing quick?", "recommend", SMALL, "--require", "mass>=0.9", "--cost", "time");
}

static void valid_slips_keep_their_meaning_with_a_warning(void **state) {
    (void)state;
    static const struct {
        const char *flag, *list, *warning;
        int runs;
    } CASES[] = {{"--budget", "1%..8%:2", "write 1%..8%:x2", 1},
                 {"--budget", "1,2,4%", "write 1%,2%,4%", 3},
                 {"--keys", "16,384", "write 16384", 2},
                 {"--budget", "64,512", NULL, 2},
                 {"--budget", "64,2%", NULL, 2},
                 {"--depth", "0,50%", NULL, 2}};
    for (int i = 0; i < COUNT_OF(CASES); i++) {
        const ProgramRun outcome = KEYSIEVE("sweep", SMALL, "--method", "topk", CASES[i].flag, CASES[i].list);
        assert_int_equal(outcome.status, 0);
        assert_contains(outcome.err, label_of("%d run", CASES[i].runs).text);
        if (CASES[i].warning)
            assert_contains(outcome.err, CASES[i].warning);
        else
            assert_null(strstr(outcome.err, "warning"));
    }
    assert_int_equal(count_runs("budget=1") + count_runs("keys=16"), 2);
    assert_contains(KEYSIEVE("runs", "keys=16,384").err, "write 16384");
    assert_contains(KEYSIEVE("runs", "origin!=swep").err, "did you mean 'sweep'?");
    assert_contains(KEYSIEVE("run", SMALL, "--bits", "8", "--bits", "4").err, "'4' replaces '8'");
}

static void spaces_and_case_are_forgiven(void **state) {
    (void)state;
    store_twelve_runs();
    assert_int_equal(count_runs("budget!=2 %"), 6);
    assert_int_equal(count_runs("bits=32, 64"), 8);
    assert_int_equal(count_runs(" Bits = 16..32:x2 "), 8);
    assert_int_equal(count_runs("method=BinaryPC"), 12);
    assert_int_equal(count_runs("fit_seed=1"), 12);
    assert_int_equal(count_runs("source~NEEDLE"), 12);
    const char *table = scratch_path("lines.csv");
    assert_int_equal(
        KEYSIEVE("export", "curve", "--x", "Budget", "--y", "mass", "--by", "bits, fit", "-o", table).status, 0);
    assert_contains(scratch_read(table, NULL), "\"bits 16, fit greedy\",0.02");
    assert_contains(scratch_read(table, NULL), "\"bits 64, fit refined\",0.04");
    json_t *run = KEYSIEVE_JSON("run", SMALL, "--keys", "300", "--method", "TopK", "--budget", "0.6666666666666666");
    assert_near(json_number_at(run, "metrics.keys_read"), 200, 0);
    assert_near(json_number_at(KEYSIEVE_JSON("run", SMALL, "--keys", "300", "--budget", "1/3"), "metrics.keys_read"),
                100, 0);
}

static void one_run_takes_several_layers(void **state) {
    (void)state;
#define SAMPLE "sample:smollm2", "--method", "topk", "--queries", "2", UNTIMED
    json_t *run = KEYSIEVE_JSON("run", SAMPLE, "--layer", "27, 8");
    assert_string_equal(json_text_at(run, "params.layer"), "8,27");
    assert_int_equal(json_array_size(json_at(run, "series.mass_by_layer.x")), 2);
    assert_true(json_equal(json_at(run, "metrics"), json_at(KEYSIEVE_JSON("rerun", "1"), "metrics")));
    json_t *each = KEYSIEVE_JSON("sweep", SAMPLE, "--layer", "8,27");
    assert_near(json_number_at(run, "series.mass_by_layer.y.1"), json_number_at(each, "1.metrics.mass"), 0);
    assert_usage_error("no layer 9", "run", SAMPLE, "--layer", "8,9");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(slips_are_refused_with_the_likely_meaning, program_use_new_database),
        cmocka_unit_test_setup(valid_slips_keep_their_meaning_with_a_warning, program_use_new_database),
        cmocka_unit_test_setup(spaces_and_case_are_forgiven, program_use_new_database),
        cmocka_unit_test_setup(one_run_takes_several_layers, program_use_new_database),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
