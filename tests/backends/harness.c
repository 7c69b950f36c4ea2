#include "tests/backends/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "cuda/cuda_backend.h"
#include "engine/base/noise.h"
#include "engine/base/rank.h"
#include "engine/kernels/cpu/cpu.h"
#include "engine/kernels/reference/reference.h"

enum { SKIPPED = 77, MOST_TESTS = 32 };

Backend *tested, *reference;

static Arena memory;
static char case_name[256], variation[256];
static uint64_t draws;

void start_case(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(case_name, sizeof case_name, format, arguments);
    va_end(arguments);
    variation[0] = '\0';
    draws = XXH3_64bits(case_name, strlen(case_name));
    assert_ok(tested->finish(tested, &test_error));
    arena_free(&memory);
}

void extend_case(const char *format, ...) {
    const size_t used = strlen(case_name);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(case_name + used, sizeof case_name - used, format, arguments);
    va_end(arguments);
}

void vary_case(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(variation, sizeof variation, format, arguments);
    va_end(arguments);
}

static void begin_test(void **state) {
    const KernelTest *test = *state;
    start_case("%s", "");
    test->run();
    case_name[0] = '\0';
}

static int end_test(void **state) {
    (void)state;
    if (case_name[0]) print_error("stopped in the case: %s %s\n", case_name, variation);
    arena_free(&memory);
    return 0;
}

static Status open_tested(const char *name) {
    const bool gpu = strncmp(name, "cuda", 4) == 0;
    if (strstr(name, "-portable")) setenv(gpu ? "KEYSIEVE_CUDA_PATH" : "KEYSIEVE_CPU_PATH", "portable", 1);
    BackendOpener *opener = gpu                            ? cuda_backend_open
                            : strncmp(name, "cpu", 3) == 0 ? cpu_backend_open
                                                           : reference_backend_open;
    return opener(&tested, &test_error);
}

int run_kernel_tests(int argc, char **argv, const KernelTest *tests, int count) {
    if (argc < 2 || count > MOST_TESTS ||
        param_word_index("reference|cpu|cpu-portable|cuda|cuda-portable", argv[1]) < 0) {
        fprintf(stderr, "usage: %s reference|cpu|cpu-portable|cuda|cuda-portable [FILTER]\n", argv[0]);
        return EXIT_FAILURE;
    }
    if (reference_backend_open(&reference, &test_error) != STATUS_OK) return EXIT_FAILURE;
    int status = SKIPPED;
    if (open_tested(argv[1]) == STATUS_OK) {
        struct CMUnitTest units[MOST_TESTS];
        for (int i = 0; i < count; i++)
            units[i] = (struct CMUnitTest){tests[i].name, begin_test, NULL, end_test, (void *)&tests[i]};
        if (argc > 2) cmocka_set_test_filter(argv[2]);
        status = _cmocka_run_group_tests(argv[1], units, (size_t)count, NULL, NULL) != 0;
        tested->close(tested);
    } else {
        printf("skipped: %s\n", test_error.message);
    }
    reference->close(reference);
    return status;
}

bool tested_is_gpu(void) {
    return tested->memory != &host_allocator;
}

static void *allocate(Allocator *allocator, size_t size) {
    void *block = arena_allocate(&memory, allocator, MAX(size, 1), 1);
    assert_ok(arena_check(&memory, &test_error));
    if (!block) abort();
    return block;
}

void *case_allocate(size_t size) {
    return allocate(&host_allocator, size);
}

void *case_output(Backend *backend, size_t size) {
    return uploaded(backend, memset(case_allocate(size), 0x7F, size), size);
}

void *uploaded(Backend *backend, const void *host, size_t size) {
    void *block = allocate(backend->memory, size);
    assert_ok(backend->upload(backend, block, host, size, &test_error));
    return block;
}

void *downloaded(Backend *backend, const void *from, size_t size) {
    void *host = case_allocate(size);
    assert_ok(backend->download(backend, host, from, size, &test_error));
    return host;
}

void *uploaded_as(Backend *backend, DType type, const float *values, size_t count) {
    void *narrow = case_allocate(count * dtype_size(type));
    dtype_from_float(type, values, count, narrow, 0);
    return uploaded(backend, narrow, count * dtype_size(type));
}

int draw_below(int bound) {
    return (int)(noise_key(draws++, 0) % (uint64_t)bound);
}

float *draw_normal(size_t count) {
    float *values = HOST_NEW(float, count);
    noise_fill(noise_key(draws++, 0), (int)count, values);
    return values;
}

float *draw_grid(size_t count) {
    float *values = draw_normal(count);
    for (size_t i = 0; i < count; i++) values[i] = (float)MIN(MAX((int)(values[i] * 4), -8), 8) / 4;
    return values;
}

void assert_same_lists(int32_t *actual, int32_t *expected, int lists, int width) {
    for (int list = 0; list < lists; list++, actual += width, expected += width) {
        for (int i = 1; i < width; i++)
            if (actual[i - 1] < 0 && actual[i] >= 0) fail_msg("list %d has a key after a -1, at %d", list, i);
        keys_sort(actual, width);
        keys_sort(expected, width);
        for (int i = 0; i < width; i++)
            if (actual[i] != expected[i])
                fail_msg("sorted list %d has %d at %d of %d, not %d", list, actual[i], i, width, expected[i]);
    }
}

void assert_rows_near(const float *actual, const float *expected, int rows, int dim, double tolerance) {
    for (int row = 0; row < rows; row++, actual += dim, expected += dim) {
        double distance = 0, squares = 0;
        for (int d = 0; d < dim; d++) {
            distance += pow((double)actual[d] - expected[d], 2);
            squares += pow(expected[d], 2);
        }
        if (!(distance <= tolerance * tolerance * squares))
            fail_msg("row %d is %g away from one of norm %g; it starts with %g, not %g", row, sqrt(distance),
                     sqrt(squares), actual[0], expected[0]);
    }
}
