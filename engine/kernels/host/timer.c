// Timing on the host. It reports the median of single runs. Before each cold run, it reads a large buffer to push the
// inputs out of the processor's caches.
#include <omp.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/base/clock.h"
#include "engine/base/numbers.h"
#include "engine/kernels/host/host.h"

enum { FEWEST_SAMPLES = 3, MOST_SAMPLES = 201, LINE_WORDS = 8 };

// Reads every cache line of a buffer, and returns a sum so that the compiler keeps the reads. If `shared`, the threads
// divide the buffer. Otherwise each reads all of it, which clears the caches of cores that share none.
static uint64_t sweep(const uint64_t *words, size_t count, bool shared) {
    uint64_t sum = 0;
#pragma omp parallel reduction(+ : sum)
    {
        const size_t size = shared ? count / omp_get_num_threads() : count;
        const uint64_t *own = shared ? words + size * omp_get_thread_num() : words;
        for (size_t i = 0; i < size; i += LINE_WORDS) sum += own[i];
    }
    return sum;
}

// Pages that were never written all map to one page of zeros, which would stay in the cache.
static void touch(uint64_t *words, size_t count) {
#pragma omp parallel for
    for (size_t i = 0; i < count; i += LINE_WORDS) words[i] = 1;
}

static size_t flush_words(void) {
    const long last_level = sysconf(_SC_LEVEL3_CACHE_SIZE);
    return (size_t)MIN(MAX(2 * last_level, 32L << 20), 512L << 20) / sizeof(uint64_t);
}

static Status flush_caches(Backend *backend, Error *error) {
    const size_t count = flush_words();
    uint64_t *words = host_scratch(backend, SCRATCH_FLUSH, count * sizeof *words, error);
    if (!words) return STATUS_BAD_INPUT;
    if (!words[0]) touch(words, count);
    words[1] = sweep(words, count, false);
    return STATUS_OK;
}

typedef struct {
    double microseconds;
    Values stages;
} TimedRun;

static int compare_samples(const void *a, const void *b) {
    const double left = ((const TimedRun *)a)->microseconds, right = ((const TimedRun *)b)->microseconds;
    return (left > right) - (left < right);
}

static Status take_sample(Backend *backend, const TimedWork *work, int copy, TimedRun *sample, Error *error) {
    Host *host = host_of(backend);
    if (work->cold) TRY(flush_caches(backend, error));
    host->stages = work->staged ? &sample->stages : NULL;
    const double start = host->marked = clock_microseconds();
    const Status status = work->run(work->context, copy, error);
    sample->microseconds = clock_microseconds() - start;
    host->stages = NULL;
    return status;
}

// A mark costs some tens of nanoseconds, so the stages come from the median run and need no pass of their own.
Status host_time(Backend *backend, const TimedWork *work, Timing *timing, Error *error) {
    SCOPED_ARENA(arena);
    TimedRun *samples = ARENA_NEW(&arena, TimedRun, MOST_SAMPLES);
    TRY(arena_check(&arena, error));
    TRY(work->run(work->context, 0, error));
    const double start = clock_microseconds();
    double total = 0, done = 0;
    int count = 0;
    while (count < FEWEST_SAMPLES || (count < MOST_SAMPLES && done < 1)) {
        TRY(progress_report(backend->progress, STAGE_MEASURE, MIN(done, 1), error));
        TRY(take_sample(backend, work, count % work->copies, &samples[count], error));
        total += samples[count++].microseconds;
        done = (clock_microseconds() - start) / (work->seconds * 1e6 + 1);
    }
    qsort(samples, (size_t)count, sizeof *samples, compare_samples);
    const TimedRun *median = &samples[count / 2];
    *timing = (Timing){
        .microseconds = work->sustained ? total / count : median->microseconds,
        .spread = (samples[count * 3 / 4].microseconds - samples[count / 4].microseconds) / median->microseconds,
        .samples = count,
        .stages = median->stages,
    };
    return STATUS_OK;
}

Status host_read_bandwidth(Backend *backend, double *bytes_per_second, Error *error) {
    (void)backend;
    SCOPED_ARENA(arena);
    const size_t count = 4 * flush_words();
    uint64_t *words = ARENA_NEW(&arena, uint64_t, count);
    TRY(arena_check(&arena, error));
    touch(words, count);
    double fastest = INFINITY;
    for (int pass = 0; pass < 5; pass++) {
        const double start = clock_microseconds();
        words[1] = sweep(words, count, true);
        fastest = fmin(fastest, clock_microseconds() - start);
    }
    *bytes_per_second = (double)(count * sizeof *words) / fastest * 1e6;
    return STATUS_OK;
}
