// One list of kernel cases for every back end: test_backends_NAME BACKEND [FILTER], where BACKEND is reference, cpu,
// cpu-portable, cuda or cuda-portable and FILTER is a cmocka pattern such as "scan*".
#pragma once

#include "engine/base/numbers.h"
#include "engine/kernels/backend.h"
#include "tests/check.h"

extern Backend *tested, *reference;

typedef struct {
    const char *name;
    void (*run)(void);
} KernelTest;

#define KERNEL_TEST(function)                                                                                          \
    { #function, function }

// Returns the program's exit status: 77 if this machine lacks the back end.
int run_kernel_tests(int argc, char **argv, const KernelTest *tests, int count);

// Names the case that a failure will print, and frees the memory of the one before.
void start_case(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Adds to the name of the case.
void extend_case(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Names a variation of the case, and frees nothing.
void vary_case(const char *format, ...) __attribute__((format(printf, 1, 2)));

bool tested_is_gpu(void);

// Memory that lasts until the next case. The host's is zero; a back end's is filled with bytes that no kernel writes.
#define HOST_NEW(type, count) ((type *)case_allocate((size_t)(count) * sizeof(type)))
#define OUTPUT_NEW(backend, type, count) ((type *)case_output((backend), (size_t)(count) * sizeof(type)))
void *case_allocate(size_t size);
void *case_output(Backend *backend, size_t size);

void *uploaded(Backend *backend, const void *host, size_t size);
void *downloaded(Backend *backend, const void *from, size_t size);

// Rounds host floats to a type, on a back end.
void *uploaded_as(Backend *backend, DType type, const float *values, size_t count);

// Each case draws the same numbers every time.
int draw_below(int bound);
float *draw_normal(size_t count);

// Multiples of 1/4 from -2 to 2. Every type holds them, and sums of their products are exact in fp32.
float *draw_grid(size_t count);

// Fails unless each list of `width` holds the same keys on both sides, with any -1 last. Sorts them.
void assert_same_lists(int32_t *actual, int32_t *expected, int lists, int width);

// Fails unless each row of `dim` is within a relative L2 distance of the expected one.
void assert_rows_near(const float *actual, const float *expected, int rows, int dim, double tolerance);
