// A GPU that is busy, runs out of memory or fails. The cpu back end stands in for it, behind a memory and a link of its
// own.
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/kernels/cpu/cpu.h"
#include "engine/kernels/reference/kernels.h"
#include "experiments/workbench.h"
#include "tests/check.h"
#include "tests/engine/loaded.h"
#include "tests/scratch.h"
#include "views/format.h"

static const char *const JOBS[] = {
    "source=gen:needle keys=200 dim=16 queries=2 bits=8 fit=refined rerank=2  timing=off",
    "source=gen:needle keys=200 dim=16 queries=2 method=quest timing=off",
    "source=gen:indexer keys=300 dim=16 heads=8 queries=2 top-k=8 retained=3 timing=off",
};

static struct {
    size_t held, peak, capacity; // bytes
    int allocations_left, calls_left;
    Timing timing; // of whatever is timed
    Backend plain;
} gpu;

static Workbench workbench;
static Result result;

static void *allocate(Allocator *self, size_t size) {
    (void)self;
    if (gpu.calls_left <= 0 || gpu.allocations_left-- <= 0 || gpu.held + size > gpu.capacity) return NULL;
    void *block = aligned_alloc(64, ROUND_UP(size + 1, 64));
    gpu.held += malloc_usable_size(block);
    gpu.peak = MAX(gpu.peak, gpu.held);
    return block ? memset(block, 0, size) : NULL;
}

static void release(Allocator *self, void *block) {
    (void)self;
    gpu.held -= malloc_usable_size(block);
    free(block);
}

// Once it has failed it always does, as after an illegal address.
static Status finish(Backend *backend, Error *error) {
    (void)backend;
    return gpu.calls_left > 0 ? STATUS_OK : FAIL(error, STATUS_FAILED, "CUDA error cudaErrorIllegalAddress");
}

static Status transfer(Backend *backend, void *to, const void *from, size_t size, Error *error) {
    gpu.calls_left--;
    TRY(finish(backend, error));
    return gpu.plain.copy(backend, to, from, size, error);
}

static Status time_work(Backend *backend, const TimedWork *work, Timing *timing, Error *error) {
    (void)backend, (void)work, (void)error;
    *timing = gpu.timing;
    return STATUS_OK;
}

static Status open_gpu(Backend **backend, Error *error) {
    static Allocator memory = {"GPU memory", allocate, release};
    TRY(cpu_backend_open(backend, error));
    gpu.plain = **backend;
    (*backend)->name = "cuda";
    (*backend)->memory = &memory;
    (*backend)->upload = (*backend)->download = transfer;
    (*backend)->finish = finish;
    (*backend)->time = time_work;
    return STATUS_OK;
}

static int close_workbench(void **state) {
    (void)state;
    workbench_close(&workbench);
    result_free(&result);
    return gpu.held != 0;
}

static void restart(void) {
    static int databases;
    assert_int_equal(close_workbench(NULL), 0);
    gpu.peak = 0;
    gpu.capacity = SIZE_MAX;
    gpu.allocations_left = gpu.calls_left = INT32_MAX;
    assert_ok(workbench_open(&workbench, scratch_path(label_of("%d.db", databases++).text), open_gpu, &test_error));
}

static Status run(const char *pairs, const char *backend) {
    Settings settings = settings_of_pairs(pairs);
    TRY(settings_set(&settings, "backend", backend, &test_error));
    return workbench_run(&workbench, &settings, NULL, NULL, &result, &test_error);
}

static double outcome(void) {
    return result_number(&result, settings_is(&result.facts, "kind", "attention") ? "mass" : "survival");
}

static void memory_may_run_out_at_any_allocation(void **state) {
    (void)state;
    for (int job = 0; job < COUNT_OF(JOBS); job++) {
        restart();
        assert_ok(run(JOBS[job], "auto"));
        const double expected = outcome();
        const int allocations = INT32_MAX - gpu.allocations_left;
        assert_true(allocations > 5);
        for (int granted = 0; granted < allocations; granted++) {
            restart();
            gpu.allocations_left = granted;
            assert_refused(run(JOBS[job], "auto"), "not enough GPU memory");
            assert_int_equal(gpu.held, 0);
            gpu.allocations_left = INT32_MAX;
            assert_ok(run(JOBS[job], "auto"));
            assert_int_equal(result.id, 1);
            assert_near(outcome(), expected, 0);
        }
    }
}

static void earlier_runs_give_up_their_memory(void **state) {
    (void)state;
    restart();
    assert_ok(run("keys=2048 queries=2 timing=off", "cuda"));
    gpu.capacity = gpu.peak + gpu.peak / 10;
    assert_ok(run("keys=2048 queries=2 timing=off seed=2", "cuda"));
    assert_int_equal(result.id, 2);
    assert_refused(run("keys=4096 queries=2 timing=off", "cuda"), "not enough GPU memory");
}

static void the_gpu_may_fail_at_any_transfer(void **state) {
    (void)state;
    for (int job = 0; job < COUNT_OF(JOBS); job++) {
        restart();
        assert_ok(run(JOBS[job], "auto"));
        const double expected = outcome();
        const int calls = INT32_MAX - gpu.calls_left;
        for (int sound = 0; sound <= calls; sound++) {
            restart();
            gpu.calls_left = sound;
            for (int again = 0; again < 2; again++) {
                assert_int_equal(run(JOBS[job], "auto"), STATUS_FAILED);
                assert_contains(test_error.message, "--backend cpu still works): CUDA error cudaErrorIllegalAddress");
            }
            assert_ok(run(JOBS[job], "cpu"));
            assert_int_equal(result.id, 1);
            assert_near(outcome(), expected, 0);
        }
    }
}

static void only_a_steady_baseline_is_reused(void **state) {
    (void)state;
    static const char *const TIMED[] = {"keys=200 queries=2", "source=gen:indexer keys=300 queries=2 top-k=8"};
    static const Timing TIMINGS[] = {{900, 3, 5}, {100, 0.1, 5}, {200, 0.1, 5}};
    for (int job = 0; job < COUNT_OF(TIMED); job++) {
        restart();
        for (int i = 0; i < COUNT_OF(TIMINGS); i++) {
            gpu.timing = TIMINGS[i];
            assert_ok(run(TIMED[job], "cuda"));
            assert_near(result_number(&result, "dense_us"), i == 0 ? 900 : 100, 0);
        }
    }
}

// Exchanges each row's best key for one that was not chosen.
static Status select_wrongly(Backend *backend, const IndexerChunk *chunk, int32_t *ids, Error *error) {
    IndexerChunk wider = *chunk;
    wider.top_k++;
    int32_t best[2 * 9];
    TRY(reference_select_full(backend, &wider, best, error));
    for (int row = 0; row < chunk->rows; row++) memcpy(ids + row * 8, best + row * 9 + 1, 8 * sizeof *ids);
    return STATUS_OK;
}

static Status screen_wrongly(Backend *backend, const IndexerChunk *chunk, const Screening *screening, int32_t *ids,
                             ScreenReport *report, Error *error) {
    (void)screening, (void)report;
    return select_wrongly(backend, chunk, ids, error);
}

// A scorer that is wrong in every kernel alike: it ranks keys by their number.
static Status select_last(Backend *backend, const IndexerChunk *chunk, int32_t *ids, Error *error) {
    (void)backend, (void)error;
    for (int i = 0; i < chunk->rows * 8; i++) ids[i] = chunk->ke[i / 8] - 1 - i % 8;
    return STATUS_OK;
}

static Status inspect_numbers(Backend *backend, const IndexerChunk *chunk, const Screening *screening, int first_row,
                              int row_count, float *scores, float *bounds, Error *error) {
    (void)backend, (void)screening, (void)first_row, (void)row_count, (void)error;
    for (int key = 0; key < chunk->keys; key++) {
        scores[key] = (float)key;
        if (bounds) bounds[key] = scores[key];
    }
    return STATUS_OK;
}

static void a_wrong_kernel_is_not_compared_with_itself(void **state) {
    (void)state;
#define SMALL_INDEXER "source=gen:indexer keys=300 dim=16 heads=8 queries=2 top-k=8 timing=off "
    static const char *const RUNS[] = {SMALL_INDEXER "method=indexer", SMALL_INDEXER "method=litetopk phase=decode",
                                       SMALL_INDEXER "method=indexer"};
    for (int i = 0; i < COUNT_OF(RUNS); i++) {
        restart();
        assert_ok(run(RUNS[i], "cpu"));
        assert_near(result_number(&result, "mismatches"), 0, 0);
        Backend *backend = NULL;
        assert_ok(engine_backend(workbench.engine, "cuda", &backend, &test_error));
        static IndexerKernels kernels;
        kernels = *backend->indexer;
        kernels.select_full = i < 2 ? select_wrongly : select_last;
        kernels.select_screened = screen_wrongly;
        if (i == 2) kernels.inspect_rows = inspect_numbers;
        backend->indexer = &kernels;
        assert_ok(run(RUNS[i], "cuda"));
        assert_true(settings_is(&result.facts, "checked_rows", "2"));
        assert_in_range((int)result_number(&result, "mismatches"), i < 2 ? 2 : 4, i < 2 ? 2 : 16);
    }
}

static double price_screening_out(Backend *backend, const IndexerChunk *chunk, const Screening *screening,
                                  ScreenForecast forecast) {
    (void)backend, (void)chunk, (void)forecast;
    return screening->threshold == THRESHOLD_NONE ? 1 : 2;
}

// Screening gives wrong keys here, so mismatches show whether it ran.
static void auto_skips_screening_where_it_would_cost_more(void **state) {
    (void)state;
    restart();
    Backend *backend = NULL;
    assert_ok(engine_backend(workbench.engine, "cuda", &backend, &test_error));
    static IndexerKernels kernels;
    kernels = *backend->indexer;
    kernels.cost = price_screening_out;
    kernels.select_screened = screen_wrongly;
    backend->indexer = &kernels;
    assert_ok(run(SMALL_INDEXER "method=dosa", "cuda"));
    assert_true(settings_is(&result.facts, "chosen_threshold", "none"));
    assert_near(result_number(&result, "mismatches"), 0, 0);
    assert_near(result_number(&result, "survival"), 1, 0);
    assert_ok(run(SMALL_INDEXER "method=dosa threshold=sample", "cuda"));
    assert_true(result_number(&result, "mismatches") > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(memory_may_run_out_at_any_allocation, close_workbench),
        cmocka_unit_test_teardown(earlier_runs_give_up_their_memory, close_workbench),
        cmocka_unit_test_teardown(the_gpu_may_fail_at_any_transfer, close_workbench),
        cmocka_unit_test_teardown(only_a_steady_baseline_is_reused, close_workbench),
        cmocka_unit_test_teardown(a_wrong_kernel_is_not_compared_with_itself, close_workbench),
        cmocka_unit_test_teardown(auto_skips_screening_where_it_would_cost_more, close_workbench),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
