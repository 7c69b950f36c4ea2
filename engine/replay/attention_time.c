// A cold run must not find its inputs in a cache. So the timed runs take turns on whole copies of all that a step
// touches: the KV cache, the lengths, the index and the workspace.
#include "engine/replay/attention_time.h"

#include <math.h>

#include "engine/base/metric.h"
#include "engine/methods/registry.h"
#include "engine/replay/placement.h"
#include "engine/replay/refits.h"

typedef struct {
    KvCache cache;
    PlanMemory memory;
    Step step;
} StepCopy;

typedef struct {
    const Prepared *prepared;
    StepCopy *copies;
} StepRotation;

static Status run_step(void *context, int number, Error *error) {
    const StepRotation *rotation = context;
    const StepCopy *copy = &rotation->copies[number];
    return plan_step(&rotation->prepared->plan, &copy->cache, &copy->memory, &copy->step, error);
}

static Status run_encoding(void *context, int number, Error *error) {
    const StepRotation *rotation = context;
    const Replay *replay = rotation->prepared->replay;
    const StepCopy *copy = &rotation->copies[number];
    for (int i = 0; i < replay->cohort_count; i++) {
        const Requests requests = replay_requests(replay, &replay->cohorts[i]);
        TRY(plan_append(&rotation->prepared->plan, &copy->cache, &copy->memory, &requests, 0, requests.prompt_keys,
                        error));
    }
    return STATUS_OK;
}

// The first build includes the back end's own start-up, so the index and the plan are timed by their fastest build.
static Status rebuild_index(const Prepared *prepared, Arena *arena, StepCopy *copy, Error *error) {
    double microseconds = INFINITY;
    TRY(build_index(prepared->replay, &prepared->plan, &copy->cache, arena, &copy->memory, &microseconds, error));
    prepared->built->index_us = fmin(prepared->built->index_us, microseconds);
    return STATUS_OK;
}

static Status duplicate_inputs(const Replay *replay, int number, Arena *arena, StepCopy *copy, Error *error) {
    Backend *backend = replay->shape.backend;
    Step *step = &copy->step;
    const size_t size = step->requests * sizeof(int32_t);
    const void *q = replay_step(replay, replay->steps - 1 - number % replay->steps).q;
    TRY(duplicate_array(backend, arena, q, replay->q_pitch, &step->q, error));
    TRY(duplicate_array(backend, arena, step->lengths, size, (const void **)&step->lengths, error));
    if (step->first_tokens)
        TRY(duplicate_array(backend, arena, step->first_tokens, size, (const void **)&step->first_tokens, error));
    return duplicate_cache(backend, arena, &copy->cache, error);
}

// Copy 0 is the step that was scored. The others use other queries, so that consecutive runs choose different keys.
static Status make_copy(const Prepared *prepared, int number, Arena *arena, StepCopy *copy, Error *error) {
    const Replay *replay = prepared->replay;
    const AttentionLayer *layer = replay->layer;
    Backend *backend = replay->shape.backend;
    *copy =
        (StepCopy){.cache = replay->cache, .memory = prepared->memory, .step = replay_step(replay, replay->steps - 1)};
    copy->step.output = BACKEND_NEW(backend, arena, float, (size_t)layer->batch * layer->heads * layer->value_dim);
    TRY(arena_check(arena, error));
    if (number == 0) return STATUS_OK;
    TRY(progress_report(backend->progress, STAGE_MEASURE, 0, error));
    TRY(duplicate_inputs(replay, number, arena, copy, error));
    TRY(rebuild_index(prepared, arena, copy, error));
    double microseconds = INFINITY;
    TRY(build_budgets(replay, &prepared->plan, &copy->cache, arena, &copy->memory, &microseconds, error));
    *prepared->plan_us = fmin(*prepared->plan_us, microseconds);
    return STATUS_OK;
}

static Status make_rotation(const Prepared *prepared, double bytes, Arena *arena, StepRotation *rotation,
                            TimedWork *work, Error *error) {
    Backend *backend = prepared->run->backend;
    const double held = (double)(placed_cache_bytes(&prepared->replay->cache) + prepared->index_entry->arena.bytes +
                                 prepared->plan.workspace_bytes);
    *work = timed_work(prepared->run->settings, prepared->plan.method->untuned);
    if (work->cold && !work->sustained) work->copies = backend->cold_copies(backend, held, bytes);
    work->run = run_step;
    work->context = rotation;
    work->bytes = bytes;
    work->staged = true;
    *rotation = (StepRotation){.prepared = prepared, .copies = ARENA_NEW(arena, StepCopy, work->copies)};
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
        StepRotation rotation;
        TimedWork work;
        TRY(prepare_method(run, prepared->replay_entry, &DENSE_METHOD, &dense, error));
        const Reads reads = count_step_reads(&dense, dense.replay->steps - 1, NULL);
        TRY(make_rotation(&dense, reads.bytes, &arena, &rotation, &work, error));
        TRY(run->backend->time(run->backend, &work, entry->value, error));
    }
    *timing = *(const Timing *)entry->value;
    entry->ready = timing->spread <= NOISY_SPREAD;
    return STATUS_OK;
}

// Encoding the prompt again would change a fitted index, so it is done on a spare one. Keys in pages are gathered
// first, which allocates and so cannot be replayed from a graph.
static Status time_encoding(const Prepared *prepared, Values *timings, Error *error) {
    SCOPED_ARENA(arena);
    StepCopy spare = {.cache = prepared->replay->cache};
    TRY(rebuild_index(prepared, &arena, &spare, error));
    StepRotation rotation = {.prepared = prepared, .copies = &spare};
    TimedWork work = timed_work(prepared->run->settings, prepared->plan.method->untuned || spare.cache.page_table);
    work.run = run_encoding;
    work.context = &rotation;
    work.seconds = 0;
    work.bytes = (double)cache_key_bytes(&spare.cache) * spare.cache.sequences * spare.cache.capacity;
    Timing timing;
    TRY(prepared->run->backend->time(prepared->run->backend, &work, &timing, error));
    values_set(timings, "encode_us", timing.microseconds);
    return STATUS_OK;
}

// Times what adding the new key costs a step. That is the time of its own stage if it has one. If the work overlaps
// with other stages, it is the difference from a step that adds no key.
static Status time_appending(const Prepared *prepared, const StepRotation *rotation, TimedWork work,
                             const Timing *whole, Values *timings, Error *error) {
    double microseconds = values_get(&whole->stages, "append");
    if (isnan(microseconds)) {
        Timing without;
        for (int i = 0; i < work.copies; i++) rotation->copies[i].step.new_keys = 0;
        work.staged = false;
        TRY(prepared->run->backend->time(prepared->run->backend, &work, &without, error));
        microseconds = fmax(whole->microseconds - without.microseconds, 0);
    }
    values_set(timings, "append_us", microseconds);
    return settings_is(prepared->run->settings, "timing", "full") ? time_encoding(prepared, timings, error) : STATUS_OK;
}

Status time_attention(const Prepared *prepared, double bytes, Result *result, Error *error) {
    SCOPED_ARENA(arena);
    const AttentionStages *stages = &prepared->plan.method->attention;
    Timing timing;
    TRY(time_dense(prepared, &timing, error));
    values_set(&result->timings, "dense_us", timing.microseconds);
    if (prepared->plan.method != &DENSE_METHOD) {
        StepRotation rotation;
        TimedWork work;
        TRY(make_rotation(prepared, bytes, &arena, &rotation, &work, error));
        TRY(prepared->run->backend->time(prepared->run->backend, &work, &timing, error));
        if (stages->append) TRY(time_appending(prepared, &rotation, work, &timing, &result->timings, error));
    }
    TRY(record_step_time(&timing, result, error));
    double refit_us = NAN;
    TRY(refits_time(prepared, &refit_us, error));
    values_set_if_known(&result->timings, "refit_us", refit_us);
    if (stages->append) TRY(settings_set(&result->facts, "append", "in step", error));
    if (stages->index) values_set(&result->timings, "index_us", prepared->built->index_us);
    if (stages->index) values_set(&result->timings, "plan_us", *prepared->plan_us);
    return STATUS_OK;
}
