// Times the last decode step, by the code that was scored. Cold runs rotate over whole copies of the method's state.
#include <math.h>

#include "engine/base/metric.h"
#include "engine/methods/registry.h"
#include "engine/replay/attention.h"

typedef struct {
    Prompt prompt;
    void *index;
    Plan plan;
    Query query;
} Copy;

typedef struct {
    const Method *method;
    Copy *copies;
    int first, count; // the keys that run_append adds
} Rotation;

static Status run_step(void *context, int number, Error *error) {
    const Rotation *rotation = context;
    const Copy *copy = &rotation->copies[number];
    return method_step(rotation->method, &copy->prompt, copy->index, &copy->plan, &copy->query, error);
}

static Status run_append(void *context, int number, Error *error) {
    const Rotation *rotation = context;
    const Copy *copy = &rotation->copies[number];
    return rotation->method->attention.append(&copy->prompt, copy->index, rotation->first, rotation->count, error);
}

static size_t kv_bytes(const KvCache *cache) {
    return (size_t)cache->sequences * cache->capacity * cache_row_bytes(cache);
}

// The first build also pays for the back end's own start, so index and plan are timed by their fastest.
static Status rebuild_index(const Prepared *prepared, Arena *arena, Copy *copy, Error *error) {
    double microseconds = INFINITY;
    TRY(build_index(prepared->method, &copy->prompt, replay_end(prepared->replay), arena, &copy->index, &microseconds,
                    error));
    prepared->built->index_us = fmin(prepared->built->index_us, microseconds);
    return STATUS_OK;
}

// Every copy sees the last step's keys. They take the steps' queries in turn, so that no two in a row choose alike.
static Status make_copy(const Prepared *prepared, int number, Arena *arena, Copy *copy, Error *error) {
    const Replay *replay = prepared->replay;
    Backend *backend = prepared->prompt.backend;
    *copy = (Copy){prepared->prompt, prepared->built->index, *prepared->plan, replay_query(replay, replay->steps - 1)};
    if (number == 0) return STATUS_OK;
    TRY(progress_report(backend->progress, STAGE_MEASURE, 0, error));
    KvCache *cache = &copy->prompt.cache;
    const void *q = replay_query(replay, replay->steps - 1 - number % replay->steps).q;
    TRY(duplicate_array(backend, arena, q, replay->q_pitch, &copy->query.q, error));
    TRY(duplicate_array(backend, arena, cache->k, kv_bytes(cache), &cache->k, error));
    TRY(duplicate_array(backend, arena, cache->v, kv_bytes(cache), &cache->v, error));
    TRY(rebuild_index(prepared, arena, copy, error));
    double microseconds = INFINITY;
    TRY(build_plan(prepared->method, &copy->prompt, copy->index, arena, &copy->plan, &microseconds, error));
    *prepared->plan_us = fmin(*prepared->plan_us, microseconds);
    return STATUS_OK;
}

static Status make_rotation(const Prepared *prepared, double bytes, Arena *arena, Rotation *rotation, TimedWork *work,
                            Error *error) {
    Backend *backend = prepared->prompt.backend;
    const double held = (double)(2 * kv_bytes(&prepared->prompt.cache) + prepared->index_entry->arena.bytes);
    *work = timed_work(prepared->run->settings, prepared->method->untuned);
    if (work->cold && !work->sustained) work->copies = backend->cold_copies(backend, held, bytes);
    work->run = run_step, work->context = rotation, work->bytes = bytes, work->staged = true;
    *rotation = (Rotation){.method = prepared->method, .copies = ARENA_NEW(arena, Copy, work->copies)};
    TRY(arena_check(arena, error));
    for (int i = 0; i < work->copies; i++) TRY(make_copy(prepared, i, arena, &rotation->copies[i], error));
    return STATUS_OK;
}

static Status time_dense(const Prepared *prepared, Timing *timing, Error *error) {
    const LayerRun *run = prepared->run;
    CacheEntry *entry = NULL;
    TRY(cache_enter(run->cache, prepared->replay_entry, key_with_timing(0, run->settings), sizeof *timing, &entry,
                    error));
    if (!entry->ready) {
        SCOPED_ARENA(arena);
        Prepared dense;
        Rotation rotation;
        TimedWork work;
        const Query query = replay_query(prepared->replay, prepared->replay->steps - 1);
        TRY(prepare_method(run, prepared->replay_entry, &DENSE_METHOD, &dense, error));
        TRY(make_rotation(&dense, count_bytes_read(&dense, &query, query.end - query.first), &arena, &rotation, &work,
                          error));
        TRY(run->backend->time(run->backend, &work, entry->value, error));
    }
    *timing = *(const Timing *)entry->value;
    entry->ready = timing->spread <= NOISY_SPREAD;
    return STATUS_OK;
}

// Encoding the prompt again would change a fitted index, so it is done on a spare one.
static Status time_encoding(const Prepared *prepared, Values *timings, Error *error) {
    SCOPED_ARENA(arena);
    Copy spare = {.prompt = prepared->prompt};
    TRY(rebuild_index(prepared, &arena, &spare, error));
    Rotation rotation = {prepared->method, &spare, 0, prepared->prompt.count};
    TimedWork work = timed_work(prepared->run->settings, prepared->method->untuned);
    work.run = run_append, work.context = &rotation, work.seconds = 0;
    work.bytes = (double)kv_bytes(&prepared->prompt.cache);
    Timing timing;
    TRY(prepared->prompt.backend->time(prepared->prompt.backend, &work, &timing, error));
    values_set(timings, "encode_us", timing.microseconds);
    return STATUS_OK;
}

// These depend on the index alone, so they are cached with it.
static Status time_appending(const Prepared *prepared, Rotation *rotation, TimedWork work, Values *timings,
                             Error *error) {
    const LayerRun *run = prepared->run;
    CacheEntry *entry = NULL;
    TRY(cache_enter(run->cache, prepared->index_entry, key_with_timing(0, run->settings), sizeof(Values), &entry,
                    error));
    Values *cached = entry->value;
    if (!entry->ready) {
        Timing timing;
        rotation->first = replay_end(prepared->replay) - 1, rotation->count = 1;
        work.run = run_append, work.staged = false, work.seconds /= 4;
        TRY(run->backend->time(run->backend, &work, &timing, error));
        values_set(cached, "append_us", timing.microseconds);
        if (settings_is(run->settings, "timing", "full")) TRY(time_encoding(prepared, cached, error));
        entry->ready = timing.spread <= NOISY_SPREAD;
    }
    for (int i = 0; i < cached->count; i++) values_set(timings, cached->items[i].name, cached->items[i].value);
    return STATUS_OK;
}

Status time_attention(const Prepared *prepared, double bytes, Result *result, Error *error) {
    SCOPED_ARENA(arena);
    const AttentionStages *stages = &prepared->method->attention;
    Timing timing;
    TRY(time_dense(prepared, &timing, error));
    values_set(&result->timings, "dense_us", timing.microseconds);
    if (prepared->method != &DENSE_METHOD) {
        Rotation rotation;
        TimedWork work;
        TRY(make_rotation(prepared, bytes, &arena, &rotation, &work, error));
        TRY(prepared->prompt.backend->time(prepared->prompt.backend, &work, &timing, error));
        if (stages->append) TRY(time_appending(prepared, &rotation, work, &result->timings, error));
    }
    TRY(record_step_time(&timing, result, error));
    if (stages->index) values_set(&result->timings, "index_us", prepared->built->index_us);
    if (stages->index && stages->plan) values_set(&result->timings, "plan_us", *prepared->plan_us);
    return STATUS_OK;
}
