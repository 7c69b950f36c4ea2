// What bench and calibrate print and refuse. How fast anything is, no test says.
#include "tests/app/program.h"
#include "tests/check.h"
#include "tests/scratch.h"

#define QUICKLY "--backend", "cpu", "--timing", "quick", "--cache", "warm", "--queries", "2"

static void bench_runs_each_distinct_point_once(void **state) {
    (void)state;
    json_t *points =
        KEYSIEVE_JSON("bench", "--keys", "1K,2K", "--method", "binarypc,dense", "--bits", "16,32", QUICKLY);
    assert_int_equal(json_array_size(points), 6);
    assert_near(json_number_at(points, "3.params.keys"), 2048, 0);
    assert_near(json_number_at(points, "0.params.kv-heads"), 8, 0);
    assert_string_equal(json_text_at(points, "2.method"), "dense");
    assert_near(json_number_at(points, "2.metrics.bytes_read"), 1024 * 8 * 128 * 2 * 2, 0);
    const double rate =
        json_number_at(points, "0.metrics.bytes_read") / json_number_at(points, "0.timings.step_us") * 1e6;
    assert_near(json_number_at(points, "0.bytes_per_second"), rate, rate * 1e-3);
    assert_true(json_number_at(points, "0.floor_us") > 0 && json_number_at(points, "0.timings.stages_us.scan") > 0);
    assert_null(json_at(points, "0.metrics.mass"));
    assert_int_equal(json_array_size(KEYSIEVE_JSON("runs", "origin=bench")), 6);
}

static void bench_shows_screening_apart_from_fusion(void **state) {
    (void)state;
    const ProgramRun outcome = KEYSIEVE("bench", "gen:indexer", "--keys", "2K", "--top-k", "32", QUICKLY);
    assert_contains(outcome.out, "on generated data");
    assert_contains(outcome.out, "fusion gain");
    assert_contains(outcome.out, "screening gain");
    assert_contains(outcome.out, "mismatches 0");
    assert_usage_error("--bits applies to none", "bench", "gen:indexer", "--bits", "32");
}

static void calibrate_writes_a_basis_that_run_takes(void **state) {
    (void)state;
    const char *path = scratch_path("basis.safetensors");
    assert_int_equal(KEYSIEVE("calibrate", "sample:smollm2", "--layer", "18", "--bits", "16", "-o", path).status, 0);
    json_t *run = KEYSIEVE_JSON("run", "sample:smollm2", "--layer", "18", "--bits", "16", "--basis", path, QUICKLY);
    assert_near(json_number_at(run, "metrics.residual"), 0.5, 0.3);
    assert_usage_error("no basis for layer 8", "run", "sample:smollm2", "--basis", path);
    assert_usage_error("--budget does not apply", "calibrate", "sample:smollm2", "--budget", "5", "-o", path);
    assert_usage_error("needs -o FILE", "calibrate", "sample:smollm2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(bench_runs_each_distinct_point_once, program_use_new_database),
        cmocka_unit_test(bench_shows_screening_apart_from_fusion),
        cmocka_unit_test(calibrate_writes_a_basis_that_run_takes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
