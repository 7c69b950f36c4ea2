// Whatever the container, the same numbers come out, and a broken one is refused with its cause.
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "engine/base/numbers.h"
#include "engine/base/system.h"
#include "engine/workloads/formats/container.h"
#include "engine/workloads/formats/safetensors.h"
#include "tests/check.h"
#include "tests/engine/loaded.h"
#include "tests/scratch.h"

static void assert_same_items(const AttentionLayer *a, const void *from_a, const AttentionLayer *b, const void *from_b,
                              int count) {
    for (int i = 0; i < count; i++) assert_near(loaded_item(a->type, from_a, i), loaded_item(b->type, from_b, i), 0);
}

static void every_form_loads_as_the_clean_file(void **state) {
    (void)state;
    SCOPED_LOADED(clean);
    assert_ok(loaded_open(&clean, TEST_DATA "/same/clean.safetensors", ""));
    glob_t forms;
    assert_int_equal(glob(TEST_DATA "/same/*", 0, NULL, &forms), 0);
    assert_int_equal(forms.gl_pathc, 16);
    for (size_t i = 0; i < forms.gl_pathc; i++) {
        SCOPED_LOADED(form);
        assert_ok(loaded_open(&form, forms.gl_pathv[i], ""));
        const AttentionLayer *a = &form.layer.attention, *b = &clean.layer.attention;
        assert_true(a->batch == 1 && a->heads == 4 && a->kv_heads == 2 && a->queries == 8 && a->keys == 96 &&
                    a->dim == 32);
        assert_same_items(a, a->q, b, b->q, 4 * 8 * 32);
        assert_same_items(a, a->k, b, b->k, 2 * 96 * 32);
        assert_same_items(a, a->v, b, b->v, 2 * 96 * 32);
        assert_int_equal(form.layer.hash == clean.layer.hash, a->type == b->type);
        assert_int_equal(form.layer.number, strstr(forms.gl_pathv[i], "pt-folder") ? 7 : 0);
    }
    globfree(&forms);
}

static void bad_files_are_refused_with_their_cause(void **state) {
    (void)state;
    SCOPED_LOADED(file);
    assert_refused(loaded_open(&file, TEST_DATA "/refuse/ambiguous-layout.safetensors", ""), "--layout heads-first");
    assert_ok(loaded_open(&file, TEST_DATA "/refuse/ambiguous-layout.safetensors", "layout=heads-first"));
    assert_refused(loaded_open(&file, TEST_DATA "/refuse/dim-mismatch.safetensors", ""),
                   "dimension 16 but keys 'k' have 32");
    assert_refused(loaded_open(&file, TEST_DATA "/refuse/lfs-pointer.safetensors", ""), "git lfs pull");
    assert_refused(loaded_open(&file, TEST_DATA "/refuse/nan-key.safetensors", ""), "'k' holds NaN at [1, 17, 5]");
    assert_refused(loaded_open(&file, TEST_DATA "/refuse/no-queries.safetensors", ""), "no queries");
    assert_refused(loaded_open(&file, TEST_DATA "/refuse/six-over-four-heads.safetensors", ""),
                   "6 query heads are not a multiple of 4");
    assert_refused(loaded_open(&file, TEST_DATA "/refuse/truncated.safetensors", ""), "truncated");
    assert_refused(loaded_open(&file, TEST_DATA "/refuse", ""), "Git LFS");
    assert_refused(loaded_open(&file, scratch_path("absent"), ""), "No such file");
    assert_refused(loaded_open(&file, scratch_write("empty", "", 0), ""), "empty");
    assert_refused(loaded_open(&file, scratch_write("words", "plain words, and more", 21), ""), "not a safetensors");
    assert_refused(loaded_open(&file, scratch_write("old.pt", "\x80\x02\x8a", 3), ""), "torch.save");
    assert_refused(loaded_open(&file, scratch_folder("bare"), ""), "holds no .safetensors");
    assert_refused(loaded_open(&file, "sample:none", ""), "sample:smollm2");
    assert_refused(loaded_open(&file, "gen:none", ""), "gen:needle");
}

// Writes the header and leaves the data as a hole.
static const char *write_header(const char *header, int64_t data_size) {
    char bytes[1024] = {0};
    const uint64_t length = strlen(header);
    memcpy(bytes, &length, 8);
    snprintf(bytes + 8, sizeof bytes - 8, "%s", header);
    const char *path = scratch_write("header.safetensors", bytes, 8 + length);
    assert_int_equal(truncate(path, (off_t)(8 + length) + data_size), 0);
    return path;
}

static void broken_headers_are_refused(void **state) {
    (void)state;
    static const char *const CASES[][2] = {
        {"{\"q\":", "not a JSON object"},
        {"{\"q\":{},\"q\":{}}", "duplicate"},
        {"{\"q\":{\"dtype\":\"F32\"}}", "lacks a dtype, shape or offsets"},
        {"{\"q\":{\"dtype\":\"F32\",\"shape\":[-2],\"data_offsets\":[0,8]}}", "impossible shape"},
        {"{\"q\":{\"dtype\":\"F32\",\"shape\":[4294967296,4294967296],\"data_offsets\":[0,0]}}", "impossible shape"},
        {"{\"q\":{\"dtype\":\"F32\",\"shape\":[1],\"data_offsets\":[0,8]}}", "not the size"},
        {"{\"q\":{\"dtype\":\"F32\",\"shape\":[1,1,1,1,1,1,1,1,1],\"data_offsets\":[0,4]}}", "over 8 axes"},
        {"{\"q\":{\"dtype\":\"F32\",\"shape\":[2],\"data_offsets\":[0,8]},"
         "\"k\":{\"dtype\":\"F32\",\"shape\":[1],\"data_offsets\":[4,8]}}",
         "'q' and 'k' overlap"},
    };
    SCOPED_LOADED(file);
    for (int i = 0; i < COUNT_OF(CASES); i++)
        assert_refused(loaded_open(&file, write_header(CASES[i][0], 8), ""), CASES[i][1]);
}

static void a_layer_behind_8_gib_loads_alone(void **state) {
    (void)state;
    const char *path = write_header( // of odd length, so the tensors are not aligned either
        "{\"layers.9.k\":{\"dtype\":\"F32\",\"shape\":[1,16777216,128],\"data_offsets\":[0,8589934592]},"
        "\"layers.9.q\":{\"dtype\":\"F32\",\"shape\":[2,1,128],\"data_offsets\":[8589934592,8589935616]},"
        "\"layers.2.q\":{\"dtype\":\"F32\",\"shape\":[2,1,2],\"data_offsets\":[8589935616,8589935632]},"
        "\"layers.2.k\":{\"dtype\":\"F32\",\"shape\":[1,3,2],\"data_offsets\":[8589935632,8589935656]},"
        "\"__metadata__\":{\"layout\":\"heads-first\"}}",
        8589935632);
    const int descriptor = open(path, O_WRONLY | O_APPEND);
    assert_int_equal(write(descriptor, (float[]){1, 2, 3, 4, 5, 6}, 24), 24);
    close(descriptor);
    SCOPED_LOADED(file);
    assert_ok(loaded_open(&file, path, ""));
    assert_near(loaded_item(DTYPE_F32, file.layer.attention.k, 5), 6, 0);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    assert_in_range(usage.ru_maxrss, 0, 512 << 10);
}

static void a_layer_past_the_memory_is_refused_unread(void **state) {
    (void)state;
    if (system_memory("") >= (size_t)256 << 30) skip();
    const char *path =
        write_header("{\"k\":{\"dtype\":\"F32\",\"shape\":[1,67108864,1024],\"data_offsets\":[0,274877906944]},"
                     "\"q\":{\"dtype\":\"F32\",\"shape\":[1,1,1024],\"data_offsets\":[274877906944,274877911040]}}",
                     274877911040);
    SCOPED_LOADED(file);
    assert_refused(loaded_open(&file, path, ""), "layer 0 needs 256.0 GiB");
}

static void a_damaged_archive_fails_its_checksum(void **state) {
    (void)state;
    size_t size = 0;
    char *bytes = scratch_read(TEST_DATA "/same/plain.npz", &size);
    SCOPED_LOADED(file);
    assert_refused(loaded_open(&file, scratch_write("cut.npz", bytes, size / 2), ""), "truncated or damaged");
    bytes[size / 3] ^= 1;
    assert_refused(loaded_open(&file, scratch_write("flipped.npz", bytes, size), ""), "CRC");
}

static void a_failed_write_leaves_the_old_file(void **state) {
    (void)state;
    static const float MANY[4096];
    const Tensor tensors[] = {TENSOR("byte", ELEMENT_U8, "x", 1), TENSOR("many", ELEMENT_F32, MANY, 64, 64)};
    const char *path = scratch_write("kept", "old", 3);
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, usual.rlim_max});
    const Status status = safetensors_write(path, tensors, 2, NULL, &test_error);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_int_equal(status, STATUS_FAILED);
    assert_string_equal(scratch_read(path, NULL), "old");
    assert_refused(safetensors_write(scratch_path("no/folder"), tensors, 2, NULL, &test_error), "No such file");

    SCOPED_TENSOR_SET(set);
    assert_ok(safetensors_write(path, tensors, 2, NULL, &test_error));
    assert_ok(tensor_set_add_file(&set, path, &test_error));
    assert_int_equal(tensor_set_find(&set, "many")->offset % 64, 0);
    double byte = 0;
    assert_ok(tensor_read_scalar(tensor_set_find(&set, "byte"), &byte, &test_error));
    assert_near(byte, 'x', 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_layer_behind_8_gib_loads_alone),
        cmocka_unit_test(every_form_loads_as_the_clean_file),
        cmocka_unit_test(bad_files_are_refused_with_their_cause),
        cmocka_unit_test(broken_headers_are_refused),
        cmocka_unit_test(a_damaged_archive_fails_its_checksum),
        cmocka_unit_test(a_failed_write_leaves_the_old_file),
        cmocka_unit_test(a_layer_past_the_memory_is_refused_unread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
