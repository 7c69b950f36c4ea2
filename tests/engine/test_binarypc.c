#include <math.h>

#include "engine/kernels/cpu/cpu.h"
#include "engine/replay/calibrate.h"
#include "engine/workloads/formats/safetensors.h"
#include "tests/engine/loaded.h"
#include "tests/engine/running.h"
#include "tests/scratch.h"

static const char SAMPLE[] = "sample:smollm2";

static void the_residual_is_that_of_the_saved_codes_and_basis(void **state) {
    (void)state;
    enum { KEYS = 600, PROMPT = 590, DIM = 128, BITS = 33 };
    SCOPED_LOADED(loaded);
    assert_ok(loaded_open(&loaded, "gen:needle", "keys=600 queries=10"));
    for (int refined = 0; refined < 2; refined++) {
        assert_ok(run_source("gen:needle", "keys=600 queries=10 bits=33 fit=%s", refined ? "refined" : "greedy"));
        const SavedValues basis = saved_values("basis"), codes = saved_values("codes"), center = saved_values("center");
        assert_string_equal(basis.shape, "[1, 33, 128]");
        assert_string_equal(codes.shape, "[1, 600, 5]");
        double missed[2] = {0}, squares[2] = {0};
        for (int i = 0; i < KEYS * DIM; i++) {
            const double item = loaded_item(loaded.layer.attention.type, loaded.layer.attention.k, (size_t)i);
            double rest = item - (refined ? center.values[i % DIM] : 0);
            for (int bit = 0; bit < BITS; bit++)
                rest -= ((int)codes.values[i / DIM * 5 + bit / 8] >> bit % 8 & 1 ? -1 : 1) *
                        basis.values[bit * DIM + i % DIM];
            missed[i / DIM >= PROMPT] += rest * rest;
            squares[i / DIM >= PROMPT] += item * item;
        }
        assert_near(measured("residual"), sqrt(missed[0] / squares[0]), 1e-4);
        assert_near(measured("residual_appended"), sqrt(missed[1] / squares[1]), 1e-4);
    }
}

static void a_shorter_code_is_a_prefix_of_a_longer_one(void **state) {
    (void)state;
    assert_ok(run_source(SAMPLE, "layer=8 bits=20 queries=4"));
    const double shorter = measured("residual");
    assert_ok(run_source(SAMPLE, "layer=8 bits=64 queries=4"));
    const Series *curve = result_series(&ran, "residual");
    assert_int_equal(curve->count, 65);
    assert_near(curve->y[0], 1, 1e-9);
    assert_near(curve->y[20], shorter, 1e-6);
    for (int bit = 1; bit <= 64; bit++) assert_true(curve->y[bit] < curve->y[bit - 1]);
}

// One-bit codes miss the 30 large keys most, and no query wants them, so only the safeguard brings them in.
static void the_safeguard_takes_its_share_of_the_budget(void **state) {
    (void)state;
    enum { KEYS = 10000 };
    static float k[2 * KEYS];
    for (int key = 0; key < KEYS; key++) {
        k[2 * key] = 1;
        k[2 * key + 1] = key >= 5000 && key < 5030 ? (float)(key - 4000) / 100 : 0;
    }
    const char *source = write_attention("outliers", (AttentionLayer){.type = DTYPE_F32,
                                                                      .batch = 1,
                                                                      .heads = 1,
                                                                      .kv_heads = 1,
                                                                      .queries = 1,
                                                                      .keys = KEYS,
                                                                      .dim = 2,
                                                                      .q = (float[]){0, 0},
                                                                      .k = k});
    assert_ok(run_source(source, "bits=1"));
    assert_string_equal(saved_values("indices").shape, "[1, 1, 200]");
    assert_indices(179, 179, 5010, 5011);
    assert_indices(199, 5029);
    assert_ok(run_source(source, "bits=1 eas=100%% sink=150 recent=40"));
    assert_indices(149, 149, 5020);
    assert_indices(159, 5029, 9960);
}

static void refining_and_reranking_keep_more_mass(void **state) {
    (void)state;
    assert_ok(run_source(SAMPLE, "bits=32"));
    const double greedy = measured("mass"), bytes = measured("bytes_read");
    assert_ok(run_source(SAMPLE, "bits=32 scan=popcount"));
    assert_near(measured("mass"), greedy, 0);
    assert_ok(run_source(SAMPLE, "bits=32 fit=refined"));
    assert_true(measured("mass") > greedy + 0.03);
    assert_ok(run_source(SAMPLE, "bits=32 rerank=3"));
    assert_true(measured("mass") > greedy + 0.03);
    assert_near(measured("bytes_read"), bytes + 2 * 82 * 64 * 2, 1e-6);
    assert_ok(run_source(SAMPLE, "bits=32 rerank=50 eas=0"));
    assert_near(measured("recall"), 1, 0);
}

static void reranking_reads_only_visible_keys(void **state) {
    (void)state;
    static const float zeros[100 * 2];
    const char *source = write_attention("window", (AttentionLayer){.type = DTYPE_F32,
                                                                    .batch = 1,
                                                                    .heads = 1,
                                                                    .kv_heads = 1,
                                                                    .queries = 1,
                                                                    .keys = 100,
                                                                    .dim = 2,
                                                                    .q = zeros,
                                                                    .k = zeros,
                                                                    .window = 30});
    assert_ok(run_source(source, "budget=20"));
    const double bytes = measured("bytes_read");
    assert_ok(run_source(source, "budget=20 rerank=4"));
    assert_near(measured("bytes_read") - bytes, (30 - 20) * 2 * sizeof(float), 1e-9);
}

static void keys_drift_from_a_basis_fitted_on_the_first_few(void **state) {
    (void)state;
    assert_ok(run_source(SAMPLE, "layer=18"));
    const double fitted = measured("residual");
    assert_ok(run_source(SAMPLE, "layer=18 fit-keys=256"));
    assert_true(measured("residual_appended") > fitted + 0.05);
    const Series *residual = result_series(&ran, "drift_residual"), *mass = result_series(&ran, "drift_mass");
    assert_near(residual->x[residual->count - 1], 4096 - 256, 0);
    assert_true(residual->y[residual->count - 1] > residual->y[0]);
    assert_near(mass->x[mass->count - 1], 4096 - 256, 0);
}

static Status calibrate(const char *first, const char *second, bool refined, const char *path) {
    SCOPED_LOADED(one);
    SCOPED_LOADED(two);
    Backend *backend = NULL;
    int layers = 0;
    TRY(loaded_open(&one, first, ""));
    TRY(loaded_open(&two, second, ""));
    TRY(cpu_backend_open(&backend, &test_error));
    const Calibration calibration = {.workloads = (Workload *[]){one.workload, two.workload},
                                     .count = 2,
                                     .layers = "all",
                                     .bits = 48,
                                     .seed = 1,
                                     .refined = refined,
                                     .sample = 3000};
    const Status status = calibrate_basis(backend, &calibration, path, &layers, &test_error);
    backend->close(backend);
    return status;
}

static void an_offline_basis_does_about_as_well_as_an_online_one(void **state) {
    (void)state;
    const char *path = scratch_path("basis");
    for (int refined = 0; refined < 2; refined++) {
        const char *fit = refined ? "refined" : "greedy";
        assert_ok(calibrate(SAMPLE, SAMPLE, refined, path));
        assert_ok(run_source(SAMPLE, "bits=48 fit=%s", fit));
        const double online = measured("residual"), mass = measured("mass");
        assert_ok(run_source(SAMPLE, "bits=48 fit=%s basis=%s", fit, path));
        assert_near(measured("residual"), online, 0.04);
        assert_true(measured("mass") > mass - 0.05);
    }
}

static void a_basis_that_does_not_fit_is_refused(void **state) {
    (void)state;
    const char *path = scratch_path("basis");
    assert_refused(calibrate(SAMPLE, "gen:needle", false, path), "workload 2 has no layer 8");
    assert_refused(calibrate("gen:needle", TEST_DATA "/same/clean.safetensors", false, path),
                   "2 KV heads of dimension 32");
    assert_refused(calibrate("gen:needle", "gen:indexer", false, path), "is an indexer");
    assert_ok(calibrate("gen:needle", "gen:needle", false, path));
    assert_ok(run_source("gen:needle", "keys=500 batch=2 bits=32 basis=%s", path));
    assert_refused(run_source("gen:needle", "keys=500 basis=%s", path), "has 48 bits, and --bits is 64");
    assert_refused(run_source("gen:needle", "keys=500 bits=48 fit=refined basis=%s", path), "needs --fit greedy");
    assert_refused(run_source("gen:needle", "keys=500 bits=48 dim=64 basis=%s", path), "1 KV heads of dimension 64");
    assert_refused(run_source(SAMPLE, "bits=48 basis=%s", path), "no basis for layer 8");
    assert_refused(run_source(SAMPLE, "basis=%s", TEST_DATA "/same/clean.safetensors"), "not a basis");
    const Settings newer = settings_of_pairs("format=keysieve-basis version=2");
    const Tensor tensor = TENSOR("layers.8.basis", ELEMENT_F32, (float[]){0}, 1, 1, 1);
    assert_ok(safetensors_write(path, &tensor, 1, &newer, &test_error));
    assert_refused(run_source(SAMPLE, "basis=%s", path), "newer keysieve");
}

// Written by version 0.1.0 with: calibrate tests/data/same/clean.safetensors --bits 16 --fit refined
static void a_version_1_basis_still_opens(void **state) {
    (void)state;
    assert_ok(run_source(TEST_DATA "/same/clean.safetensors", "bits=16 fit=refined basis=%s",
                         TEST_DATA "/basis-v1.safetensors"));
    assert_near(measured("residual"), 0.765, 2e-3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_residual_is_that_of_the_saved_codes_and_basis),
        cmocka_unit_test(a_shorter_code_is_a_prefix_of_a_longer_one),
        cmocka_unit_test(the_safeguard_takes_its_share_of_the_budget),
        cmocka_unit_test(refining_and_reranking_keep_more_mass),
        cmocka_unit_test(reranking_reads_only_visible_keys),
        cmocka_unit_test(keys_drift_from_a_basis_fitted_on_the_first_few),
        cmocka_unit_test(an_offline_basis_does_about_as_well_as_an_online_one),
        cmocka_unit_test(a_basis_that_does_not_fit_is_refused),
        cmocka_unit_test(a_version_1_basis_still_opens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
