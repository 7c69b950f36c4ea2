// What a release stored opens, whole, in every later one. tests/data/README.md describes the files.
#include "engine/base/numbers.h"
#include "tests/app/program.h"
#include "tests/check.h"
#include "tests/scratch.h"

#define UNTIMED "--timing", "off"
#define RELEASE_0_2 TEST_DATA "/release-0.2/"

static void what_version_1_stored_still_opens(void **state) {
    (void)state;
    const char *copy = scratch_copy("version1.db", TEST_DATA "/version1/runs.db"),
               *workload = TEST_DATA "/version1/workload.safetensors";
    assert_int_equal(json_array_size(KEYSIEVE_JSON("runs", "tag=kept", "note~version 1", "--db", copy)), 1);
    json_t *run = KEYSIEVE_JSON("show", "1", "--db", copy);
    assert_near(json_number_at(run, "metrics.mass"), 0.796979629532634, 1e-15);
    assert_near(json_number_at(run, "series.residual.y.8"), 0.554195936063911, 1e-6);
    assert_near(json_number_at(KEYSIEVE_JSON("rerun", "1", "--db", copy, UNTIMED), "metrics.mass_exact"), 0.998878,
                1e-4);
    run = KEYSIEVE_JSON("run", workload, "--budget", "16", UNTIMED);
    assert_near(json_number_at(run, "metrics.mass_exact"), 0.998878, 1e-4);
}

// `model_error` is the distance from the output that the model itself gave, which a lost sink or window would open.
static void workloads_of_version_2_give_their_models_output(void **state) {
    (void)state;
    static const struct {
        const char *path;
        double mass;
    } CASES[] = {{RELEASE_0_2 "sinks.safetensors", 0.844664}, {RELEASE_0_2 "value-dim.safetensors", 0.310380}};
    for (int i = 0; i < COUNT_OF(CASES); i++) {
        json_t *run = KEYSIEVE_JSON("run", CASES[i].path, "--method", "topk", "--budget", "8", UNTIMED);
        assert_near(json_number_at(run, "metrics.model_error"), 0, 1e-5);
        assert_near(json_number_at(run, "metrics.mass"), CASES[i].mass, 1e-5);
        assert_null(json_object_get(json_object_get(run, "facts"), "unused"));
    }
}

static void a_plan_of_version_1_applies(void **state) {
    (void)state;
    static const char PLAN[] = RELEASE_0_2 "plan.json";
    json_t *run = KEYSIEVE_JSON("run", "sample:smollm2", "--plan", PLAN, "--queries", "4", UNTIMED);
    assert_string_equal(json_text_at(run, "method"), "binarypc-tail");
    assert_string_equal(json_text_at(run, "params.budget"), "4%");
    assert_near(json_number_at(run, "params.bits"), 32, 0);
    assert_string_equal(json_text_at(run, "params.by-layer"), "8:method=dense");
    assert_near(json_number_at(run, "metrics.keys_read"), 1474.17, 0.01);
}

static void a_models_runs_open_without_the_model(void **state) {
    (void)state;
    const char *copy = scratch_copy("models.db", RELEASE_0_2 "runs.db");
    json_t *judged = KEYSIEVE_JSON("show", "2", "--db", copy);
    assert_string_equal(json_text_at(judged, "params.by-layer"), "0:method=dense");
    assert_string_equal(json_text_at(judged, "facts.answers"), "6332021");
    assert_near(json_number_at(judged, "metrics.kl"), 0.233904220174563, 1e-15);
    assert_near(json_number_at(judged, "series.kl_by_token.y.3"), 0.205255691663746, 1e-6);
    assert_near(json_number_at(KEYSIEVE_JSON("show", "3", "--db", copy), "timings.tokens_per_second"), 424.454, 1e-3);
    assert_contains(KEYSIEVE("export", "throughput", "--db", copy).out, "random weights");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(what_version_1_stored_still_opens, program_use_new_database),
        cmocka_unit_test_setup(workloads_of_version_2_give_their_models_output, program_use_new_database),
        cmocka_unit_test_setup(a_plan_of_version_1_applies, program_use_new_database),
        cmocka_unit_test_setup(a_models_runs_open_without_the_model, program_use_new_database),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
