#include "engine/replay/indexer_time.h"

#include "engine/base/metric.h"
#include "engine/methods/registry.h"

typedef struct {
    IndexerChunk chunk;
    int32_t *ids;
} ChunkCopy;

typedef struct {
    const Selector *selector;
    const int32_t *previous;
    ChunkCopy *copies;
} ChunkRotation;

static Status run_chunk(void *context, int number, Error *error) {
    const ChunkRotation *rotation = context;
    const ChunkCopy *copy = &rotation->copies[number];
    return selector_run(rotation->selector, &copy->chunk, rotation->previous, copy->ids, NULL, error);
}

static Status copy_inputs(Backend *backend, Arena *arena, IndexerChunk *chunk, Error *error) {
    const size_t row = chunk->dim * dtype_size(chunk->type), keys = (size_t)chunk->keys;
    const void *scales = NULL;
    TRY(duplicate_array(backend, arena, chunk->q, (size_t)chunk->rows * chunk->heads * row, &chunk->q, error));
    TRY(duplicate_array(backend, arena, chunk->k, keys * row, &chunk->k, error));
    TRY(duplicate_array(backend, arena, chunk->k_scale, keys * sizeof(float), &scales, error));
    chunk->k_scale = scales;
    return STATUS_OK;
}

static Status time_selector(const Selector *selector, Timing *timing, Error *error) {
    SCOPED_ARENA(arena);
    Backend *backend = selector->run->backend;
    const int step = selector->batch->steps - 1;
    const IndexerChunk chunk = batch_chunk(&selector->batch->placed, step, selector->top_k);
    const size_t size = (size_t)chunk.rows * chunk.top_k;
    ChunkRotation rotation = {.selector = selector};
    TimedWork work = timed_work(selector->run->settings, !chunk.decode);
    work.run = run_chunk;
    work.context = &rotation;
    work.staged = true;
    work.bytes = batch_bytes_read(selector->batch, step);
    const double held = (double)chunk.keys * (double)(chunk.dim * dtype_size(chunk.type) + sizeof(float));
    if (work.cold && !work.sustained) work.copies = backend->cold_copies(backend, held, work.bytes);

    rotation.copies = ARENA_NEW(&arena, ChunkCopy, work.copies);
    int32_t *winners = BACKEND_NEW(backend, &arena, int32_t, chunk.decode ? size : 1);
    TRY(arena_check(&arena, error));
    TRY(selector_prime(selector, step, winners, &rotation.previous, error));
    for (int i = 0; i < work.copies; i++) {
        rotation.copies[i] = (ChunkCopy){chunk, BACKEND_NEW(backend, &arena, int32_t, size)};
        TRY(arena_check(&arena, error));
        if (i > 0) TRY(copy_inputs(backend, &arena, &rotation.copies[i].chunk, error));
    }
    return backend->time(backend, &work, timing, error);
}

// A baseline runs at its own defaults, and is timed once for a layer.
static Status time_baseline(const Selector *selector, const Method *method, Timing *timing, Error *error) {
    const LayerRun *run = selector->run;
    const uint64_t key = key_with_timing(key_with_text(selector->top_k, method->name), run->settings);
    CacheEntry *entry = NULL;
    TRY(cache_enter(run->cache, selector->batch_entry, key, sizeof *timing, &entry, error));
    if (!entry->ready) {
        const Settings defaults = {0};
        Screening screening;
        Selector baseline = *selector;
        baseline.screening = method->indexer.plan ? &screening : NULL;
        IndexerJob job = selector_last_job(selector);
        job.settings = &defaults;
        if (method->indexer.plan) TRY(method->indexer.plan(&job, &screening, NULL, error));
        TRY(time_selector(&baseline, entry->value, error));
    }
    *timing = *(const Timing *)entry->value;
    entry->ready = timing->spread <= NOISY_SPREAD;
    return STATUS_OK;
}

Status time_indexer(const Selector *selector, Result *result, Error *error) {
    Timing timing;
    TRY(time_baseline(selector, &INDEXER_METHOD, &timing, error));
    values_set(&result->timings, "dense_us", timing.microseconds);
    if (selector->screening && selector->run->method != &LITETOPK_METHOD) {
        TRY(time_baseline(selector, &LITETOPK_METHOD, &timing, error));
        values_set(&result->timings, "fused_us", timing.microseconds);
    }
    if (selector->screening) TRY(time_selector(selector, &timing, error));
    return record_step_time(&timing, result, error);
}
