// What commands do with the user's files: none is replaced, passed over in silence, or refused without cause.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/numbers.h"
#include "tests/app/program.h"
#include "tests/check.h"
#include "tests/engine/tensor_files.h"
#include "tests/scratch.h"
#include "views/format.h"

#define UNTIMED "--timing", "off", "--backend", "cpu"

static const char CLEAN[] = TEST_DATA "/same/clean.safetensors";

static void no_output_replaces_an_input(void **state) {
    (void)state;
    size_t size = 0;
    const char *before = scratch_read(CLEAN, &size), *capture = scratch_copy("a", CLEAN),
               *database = getenv("KEYSIEVE_DB");
    assert_int_equal(symlink(capture, scratch_path("soft")) | link(capture, scratch_path("hard")), 0);
    const char *const spellings[] = {capture, scratch_path("./a"), scratch_path("soft"), scratch_path("hard")};
    for (int i = 0; i < COUNT_OF(spellings); i++) {
        assert_usage_error("this command reads it", "run", capture, UNTIMED, "--save", spellings[i]);
        assert_usage_error("this command reads it", "calibrate", capture, "-o", spellings[i]);
    }
    assert_memory_equal(scratch_read(capture, NULL), before, size);
    const char *basis = scratch_path("basis");
    assert_int_equal(KEYSIEVE("calibrate", capture, "-o", basis).status, 0);
    assert_usage_error("this command reads it", "run", capture, UNTIMED, "--basis", basis, "--save", basis);
    KEYSIEVE_JSON("run", capture, UNTIMED);
    assert_usage_error("this command reads it", "run", capture, UNTIMED, "--save", database);
    assert_usage_error("it is a database", "generate", "gen:needle", "--keys", "64", "-o", database);
    assert_int_equal(symlink(database, scratch_path("figure.csv")), 0);
    assert_usage_error("this command reads it", "export", "residual", "-o", scratch_path("figure.png"));
    assert_int_equal(json_array_size(KEYSIEVE_JSON("runs")), 1);
}

static void an_earlier_output_beside_the_captures_may_be_written_again(void **state) {
    (void)state;
    const char *folder = scratch_folder("beside");
    scratch_copy("beside/a.safetensors", CLEAN);
    for (int i = 0; i < 2; i++)
        assert_int_equal(KEYSIEVE("calibrate", folder, "-o", scratch_path("beside/basis.safetensors")).status, 0);
}

static void run_and_inspect_name_what_is_unused(void **state) {
    (void)state;
    const char *path = WRITE("extras", "", Q_AND_K, FLOATS("block_table", 3));
    assert_contains(KEYSIEVE("run", path, UNTIMED).err, ": block_table\n");
    assert_contains(KEYSIEVE("sweep", path, UNTIMED).err, ": block_table\n");
    assert_string_equal(json_text_at(KEYSIEVE_JSON("show", "1"), "facts.unused"), "block_table");
    assert_string_equal(json_text_at(KEYSIEVE_JSON("inspect", path), "unused.0"), "block_table");
    assert_string_equal(KEYSIEVE("run", CLEAN, UNTIMED).err, "");
}

static void a_run_names_what_is_unused_in_a_methods_file(void **state) {
    (void)state;
    const char *chosen = scratch_path("chosen"), *basis = scratch_path("whole-basis");
    KEYSIEVE_JSON("run", "sample:smollm2", UNTIMED, "--method", "topk", "--layer", "8,18", "--save", chosen);
    json_t *run =
        KEYSIEVE_JSON("run", "sample:smollm2", UNTIMED, "--method", "imported", "--layer", "8,18", "--indices", chosen);
    assert_string_equal(json_text_at(run, "facts.unused"),
                        "layers.8.output of --indices, layers.18.output of --indices");
    assert_int_equal(KEYSIEVE("calibrate", CLEAN, "--fit", "refined", "-o", basis).status, 0);
    assert_string_equal(KEYSIEVE("run", CLEAN, UNTIMED, "--fit", "refined", "--basis", basis).err, "");
}

// Of a run on the sample, whose layers are 8, 18 and 27.
#define UNUSED_BY(...) json_text_at(KEYSIEVE_JSON("run", "sample:smollm2", UNTIMED, __VA_ARGS__), "facts.unused")
#define BASIS_NOTES "format=keysieve-basis version=1"
#define BASIS(name) FLOATS(name, 1, 8, 64)

static void a_run_names_the_layers_of_a_file_that_nothing_reads(void **state) {
    (void)state;
    counting_fill();
    const char *wide = WRITE("wide", BASIS_NOTES, BASIS("layers.8.basis"), BASIS("layers.18.basis"),
                             BASIS("layers.27.basis"), BASIS("layers.19.basis"), BASIS("layers.20.basis"),
                             FLOATS("layers.20.center", 1), BASIS("layers.40.basis"), BASIS("basis"));
    // The plain name is hidden by each layer's own, and layer 8 is only not selected.
    assert_string_equal(UNUSED_BY("--bits", "8", "--basis", wide, "--layer", "18"),
                        "layers.19.* to layers.20.* of --basis, layers.40.* of --basis, basis of --basis");
    const char *exact =
        WRITE("exact", BASIS_NOTES, BASIS("layers.8.basis"), BASIS("layers.18.basis"), BASIS("layers.27.basis"));
    assert_string_equal(
        KEYSIEVE("run", "sample:smollm2", UNTIMED, "--bits", "8", "--basis", exact, "--layer", "18").err, "");
    assert_string_equal(UNUSED_BY("--bits", "8", "--basis", exact, "--dense-layers", "9"), "layers.8.* of --basis");
    assert_string_equal(UNUSED_BY("--bits", "8", "--basis", exact, "--by-layer", "18:method=topk"),
                        "layers.18.* of --basis");
    assert_string_equal(UNUSED_BY("--bits", "8", "--basis", exact, "--dense-layers", "28"), "--basis");
}

static void a_file_that_only_one_layer_names_counts_as_the_runs_own_does(void **state) {
    (void)state;
    counting_fill();
    const char *basis = WRITE("own", BASIS_NOTES, BASIS("layers.8.basis"), BASIS("layers.18.basis"),
                              BASIS("layers.27.basis"), FLOATS("extra", 1));
    char setting[2048];
    snprintf(setting, sizeof setting, "18:basis=%s", basis);
    assert_contains(
        KEYSIEVE("run", "sample:smollm2", UNTIMED, "--bits", "8", "--by-layer", setting).err,
        ": layers.8.* of layer 18's --basis, layers.27.* of layer 18's --basis, extra of layer 18's --basis\n");
    assert_usage_error("this command reads it", "run", "sample:smollm2", UNTIMED, "--bits", "8", "--by-layer", setting,
                       "--layer", "8", "--save", basis);
    json_t *own = KEYSIEVE_JSON("show", "1");
    json_t *whole = KEYSIEVE_JSON("run", "sample:smollm2", UNTIMED, "--bits", "8", "--basis", basis);
    assert_string_equal(json_text_at(own, "facts.files_hash"), json_text_at(whole, "facts.files_hash"));
    snprintf(setting, sizeof setting, "8:basis=%s;18,27:basis=%s", basis, scratch_path("./own"));
    assert_string_equal(UNUSED_BY("--bits", "8", "--by-layer", setting), "extra of layer 8's --basis");
}

// The hidden keys hold 1000, so any share of them would show in the output.
static void a_padded_batch_gives_the_models_output(void **state) {
    (void)state;
    static float q[2], k[2 * 90], v[2 * 90], mask[2 * 90];
    for (int i = 0; i < 2 * 90; i++) {
        mask[i] = i < 90 || i >= 90 + 50;
        v[i] = mask[i] ? 3 : 1000;
    }
    const char *path =
        WRITE("padded", "", TENSOR("q", ELEMENT_F32, q, 2, 1, 1, 1), TENSOR("k", ELEMENT_F32, k, 2, 1, 90, 1),
              TENSOR("v", ELEMENT_F32, v, 2, 1, 90, 1), TENSOR("attention_mask", ELEMENT_F32, mask, 2, 90),
              TENSOR("output", ELEMENT_F32, ((float[]){3, 3}), 2, 1, 1, 1));
    json_t *run = KEYSIEVE_JSON("run", path, UNTIMED, "--method", "topk", "--budget", "10");
    assert_near(json_number_at(run, "metrics.model_error"), 0, 1e-5);
    assert_near(json_number_at(run, "metrics.mass"), (10.0 / 90 + 10.0 / 40) / 2, 1e-5);
    assert_near(json_number_at(KEYSIEVE_JSON("inspect", path), "layers.0.output_error"), 0, 1e-5);
}

static void each_file_of_a_folder_runs_or_is_named(void **state) {
    (void)state;
    const char *folder = scratch_folder("five");
    scratch_copy("five/a.safetensors", CLEAN);
    scratch_copy("five/b.npz", TEST_DATA "/same/plain.npz");
    scratch_copy("five/c.NPZ", TEST_DATA "/same/plain.npz");
    WRITE("five/twice.safetensors", "", Q_AND_K, FLOATS("old.key", 2, 5, 2));
    WRITE("five/unknown.safetensors", "", FLOATS("left", 4, 3, 2), FLOATS("right", 2, 5, 2));
    const ProgramRun swept = KEYSIEVE("sweep", folder, UNTIMED);
    assert_int_equal(json_array_size(KEYSIEVE_JSON("runs")), 3);
    assert_contains(swept.err, "skipped twice.safetensors (both 'k' and 'old.key'");
    assert_contains(swept.err, "skipped unknown.safetensors (found no queries");
    assert_int_equal(json_array_size(KEYSIEVE_JSON("sweep", folder, UNTIMED, "--tensors", "k=k")), 4);
    assert_contains(
        json_text_at(KEYSIEVE_JSON("sweep", folder, UNTIMED, "--tensors", "q=left, k=right"), "0.params.source"),
        "unknown");
#define SEARCH "recommend", folder, "--method", "topk", "--require", "mass>0.1", "--backend", "cpu"
    assert_contains(KEYSIEVE(SEARCH).out, "3 workloads, and not these files");
    assert_contains(json_text_at(KEYSIEVE_JSON(SEARCH), "skipped.1"), "unknown.safetensors");

    scratch_copy("five/0.safetensors", TEST_DATA "/refuse/ambiguous-layout.safetensors");
    scratch_copy("five/cut.safetensors", TEST_DATA "/refuse/truncated.safetensors");
    const ProgramRun failed = KEYSIEVE("sweep", folder, UNTIMED);
    assert_int_equal(failed.status, 2);
    assert_contains(failed.err, "2 of 5 runs failed");
    assert_contains(failed.out, "ambiguous");
}

static void a_files_name_gives_its_layer(void **state) {
    (void)state;
    const char *folder = scratch_folder("layers");
    scratch_copy("layers/layer_5.npz", TEST_DATA "/same/plain.npz");
    scratch_copy("layers/layer_9.npz", TEST_DATA "/same/plain.npz");
    json_t *runs = KEYSIEVE_JSON("sweep", folder, UNTIMED, "--dense-layers", "2");
    assert_near(json_number_at(runs, "0.series.mass_by_layer.x.0"), 5, 0);
    assert_near(json_number_at(runs, "1.series.mass_by_layer.x.0"), 9, 0);
    assert_true(json_number_at(runs, "0.metrics.mass") < 0.9);
    json_t *both = KEYSIEVE_JSON("run", folder, UNTIMED, "--dense-layers", "6");
    assert_near(json_number_at(both, "series.mass_by_layer.y.0"), 1, 1e-6);
    assert_near(json_number_at(both, "series.mass_by_layer.y.1"), json_number_at(runs, "1.metrics.mass"), 0);
}

// Keys 0 and 1, for each of 2 KV heads and 2 queries.
static const char *write_bare_indices(void) {
    static const char HEADER[] = "\x93NUMPY\1\0\x76\0{'descr': '|u1', 'fortran_order': False, 'shape': (2, 2, 2), }";
    char bytes[128 + 8];
    memset(bytes, ' ', 128);
    memcpy(bytes, HEADER, sizeof HEADER - 1);
    for (int i = 0; i < 8; i++) bytes[128 + i] = (char)(i % 2);
    return scratch_write("indices.npy", bytes, sizeof bytes);
}

static void an_imported_selection_has_a_declared_cost_or_a_mark(void **state) {
    (void)state;
#define IMPORTED                                                                                                       \
    "run", CLEAN, "--backend", "cpu", "--queries", "2", "--method", "imported", "--indices", write_bare_indices()
    json_t *unpriced = KEYSIEVE_JSON(IMPORTED);
    assert_near(json_number_at(unpriced, "metrics.keys_read"), 2, 0);
    assert_string_equal(json_text_at(unpriced, "facts.omits"), "selection bytes and time");
    assert_contains(KEYSIEVE("show", "1").out, "Warning: imported leaves out its selection bytes and time");
    assert_contains(KEYSIEVE("runs").out, "selection bytes and time");
    json_t *priced = KEYSIEVE_JSON(IMPORTED, "--selection-bytes", "8", "--selection-us", "1e8");
    assert_null(json_at(priced, "facts.omits"));
    assert_near(json_number_at(priced, "metrics.bytes_read") - json_number_at(unpriced, "metrics.bytes_read"),
                8 * 2 * 95.5, 1e-6);
    assert_true(json_number_at(priced, "timings.step_us") > 1e8);
    assert_contains(KEYSIEVE("compare", "1", "2").out, "omits");
    const char *table = scratch_path("costs.csv");
    assert_int_equal(KEYSIEVE("export", "curve", "id=1", "--x", "bytes_read", "--y", "mass", "-o", table).status, 0);
    assert_contains(scratch_read(table, NULL), "imported (selection not counted)");
}

static void departures_name_the_papers_dense_layers(void **state) {
    (void)state;
    json_t *runs = KEYSIEVE_JSON("sweep", CLEAN, UNTIMED, "--method", "quest,magicpig");
    assert_contains(json_text_at(runs, "0.facts.departure"), "--dense-layers 2 --group head");
    assert_contains(json_text_at(runs, "1.facts.departure"), "layers 0, 16, 32");
}

int main(void) {
    counting_fill();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(no_output_replaces_an_input, program_use_new_database),
        cmocka_unit_test_setup(an_earlier_output_beside_the_captures_may_be_written_again, program_use_new_database),
        cmocka_unit_test_setup(run_and_inspect_name_what_is_unused, program_use_new_database),
        cmocka_unit_test_setup(a_run_names_what_is_unused_in_a_methods_file, program_use_new_database),
        cmocka_unit_test_setup(a_run_names_the_layers_of_a_file_that_nothing_reads, program_use_new_database),
        cmocka_unit_test_setup(a_file_that_only_one_layer_names_counts_as_the_runs_own_does, program_use_new_database),
        cmocka_unit_test_setup(a_padded_batch_gives_the_models_output, program_use_new_database),
        cmocka_unit_test_setup(each_file_of_a_folder_runs_or_is_named, program_use_new_database),
        cmocka_unit_test_setup(a_files_name_gives_its_layer, program_use_new_database),
        cmocka_unit_test_setup(an_imported_selection_has_a_declared_cost_or_a_mark, program_use_new_database),
        cmocka_unit_test_setup(departures_name_the_papers_dense_layers, program_use_new_database),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
