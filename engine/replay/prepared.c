#include "engine/replay/prepared.h"

#include <string.h>

#include "engine/base/bitmap.h"
#include "engine/base/clock.h"
#include "engine/base/numbers.h"

typedef struct {
    PlanMemory memory;
    double microseconds;
} CachedBudgets;

Status replay_plan(const Replay *replay, const Method *method, const Settings *settings, Plan *plan, Error *error) {
    Prompt shape = replay->shape;
    shape.settings = settings;
    return plan_make(method, &shape, plan, error);
}

typedef Status Stages(const Plan *, const KvCache *, const PlanMemory *, const Requests *, Arena *, Error *);

// Runs a stage for every cohort. Its time counts the allocation, and not the widening of the queries.
static Status time_stage(const Replay *replay, const Plan *plan, const KvCache *cache, Arena *arena, PlanMemory *memory,
                         void (*allocate)(const Plan *, Arena *, PlanMemory *), Stages *stage, double *microseconds,
                         Error *error) {
    SCOPED_ARENA(scratch);
    Backend *backend = replay->shape.backend;
    Requests *cohorts = ARENA_NEW(&scratch, Requests, replay->cohort_count);
    TRY(arena_check(&scratch, error));
    for (int i = 0; i < replay->cohort_count; i++) {
        cohorts[i] = replay_requests(replay, &replay->cohorts[i]);
        // Only an untuned method looks at the queries again when it plans.
        if (stage == plan_index || plan->method->untuned)
            TRY(replay_add_queries(replay, plan->needs.queries, &scratch, &cohorts[i], error));
    }
    TRY(backend->finish(backend, error));
    const double start = clock_microseconds();
    allocate(plan, arena, memory);
    TRY(arena_check(arena, error));
    for (int i = 0; i < replay->cohort_count; i++) TRY(stage(plan, cache, memory, &cohorts[i], arena, error));
    TRY(backend->finish(backend, error));
    *microseconds = clock_microseconds() - start;
    return STATUS_OK;
}

Status build_index(const Replay *replay, const Plan *plan, const KvCache *cache, Arena *arena, PlanMemory *memory,
                   double *microseconds, Error *error) {
    *memory = (PlanMemory){0};
    TRY(time_stage(replay, plan, cache, arena, memory, plan_allocate_index, plan_index, microseconds, error));
    for (int i = 0; i < replay->cohort_count; i++) {
        const Requests requests = replay_requests(replay, &replay->cohorts[i]);
        const int end = replay_end(replay, replay->steps - 1) - requests.first_token;
        TRY(plan_append(plan, cache, memory, &requests, requests.prompt_keys, end - requests.prompt_keys, error));
    }
    return STATUS_OK;
}

Status build_budgets(const Replay *replay, const Plan *plan, const KvCache *cache, Arena *arena, PlanMemory *memory,
                     double *microseconds, Error *error) {
    return time_stage(replay, plan, cache, arena, memory, plan_allocate_budgets, plan_allot, microseconds, error);
}

static void release_index(void *value) {
    result_free(&((CachedIndex *)value)->diagnosis);
}

static Status prepare_index(Prepared *prepared, Error *error) {
    const LayerRun *run = prepared->run;
    const uint64_t key = key_with_method(0, prepared->plan.method, run->settings, STAGE_INDEX);
    TRY(cache_enter(run->cache, prepared->replay_entry, key, sizeof(CachedIndex), &prepared->index_entry, error));
    CacheEntry *entry = prepared->index_entry;
    CachedIndex *built = prepared->built = entry->value;
    prepared->reused = entry->ready;
    if (entry->ready) return STATUS_OK;
    entry->release = release_index;
    TRY(progress_report(run->backend->progress, STAGE_INDEX, 0, error));
    TRY(build_index(prepared->replay, &prepared->plan, &prepared->replay->cache, &entry->arena, &built->memory,
                    &built->index_us, error));
    entry->ready = true;
    return STATUS_OK;
}

Status prepare_method(const LayerRun *run, CacheEntry *replay_entry, const Method *method, Prepared *prepared,
                      Error *error) {
    const Replay *replay = replay_entry->value;
    *prepared = (Prepared){.run = run, .replay = replay, .replay_entry = replay_entry};
    TRY(replay_plan(replay, method, run->settings, &prepared->plan, error));
    TRY(prepare_index(prepared, error));

    CacheEntry *entry = NULL;
    // A setting of the step may choose another kernel, with another workspace.
    const uint64_t key =
        key_with_number(key_with_method(0, method, run->settings, STAGE_PLAN), (int64_t)prepared->plan.workspace_bytes);
    TRY(cache_enter(run->cache, prepared->index_entry, key, sizeof(CachedBudgets), &entry, error));
    CachedBudgets *cached = entry->value;
    if (!entry->ready) {
        TRY(progress_report(run->backend->progress, STAGE_PLAN, 0, error));
        cached->memory = prepared->built->memory;
        TRY(build_budgets(replay, &prepared->plan, &replay->cache, &entry->arena, &cached->memory,
                          &cached->microseconds, error));
        entry->ready = true;
    }
    prepared->memory = cached->memory;
    prepared->plan_us = &cached->microseconds;
    return STATUS_OK;
}

Prompt prepared_prompt(const Prepared *prepared, const Cohort *cohort) {
    const Requests requests = replay_requests(prepared->replay, cohort);
    return plan_prompt(&prepared->plan, &prepared->replay->cache, &prepared->memory, &requests);
}

int prepared_asked(const Prepared *prepared, const Cohort *cohort) {
    int asked = 0;
    for (int i = 0; i < cohort->count; i++) asked = MAX(asked, prepared->memory.slots[cohort->row + i].allotment.asked);
    return asked;
}

Outcome outcome_allocate(const Prepared *prepared, Arena *arena) {
    Backend *backend = prepared->replay->shape.backend;
    const KvCache *cache = &prepared->replay->cache;
    const Needs *needs = &prepared->plan.needs;
    const size_t heads = (size_t)cache->sequences * cache->group, lists = (size_t)decode_lists(cache, needs->rule);
    Outcome outcome = {
        .lists = (int)lists,
        .output = ARENA_NEW(arena, float, heads * cache->value_dim),
        .log_sums = ARENA_NEW(arena, float, heads),
        .seen = ARENA_NEW(arena, uint32_t, bitmap_words(cache->capacity)),
        .placed = {.output = BACKEND_NEW(backend, arena, float, heads * cache->value_dim),
                   .log_sums = BACKEND_NEW(backend, arena, float, heads)},
    };
    for (int i = 0; i < cache_requests(cache); i++)
        outcome.width = MAX(outcome.width, prepared->memory.slots[i].allotment.budget.keys);
    if (needs->list_length > 0) {
        outcome.indices = ARENA_NEW(arena, int32_t, lists * needs->list_length);
        outcome.placed.indices = BACKEND_NEW(backend, arena, int32_t, lists * needs->list_length);
    }
    if (prepared->plan.method->attention.estimates_tail) outcome.tail_log_sums = ARENA_NEW(arena, float, heads);
    if (needs->has_slow_path) {
        outcome.slow_lists = ARENA_NEW(arena, int32_t, lists);
        outcome.placed.slow_lists = BACKEND_NEW(backend, arena, int32_t, lists);
    }
    return outcome;
}

// Cuts the lists down to the outcome's width, and numbers their keys as the workload does.
static Status download_lists(const Prepared *prepared, const Outcome *outcome, Error *error) {
    Backend *backend = prepared->replay->shape.backend;
    const size_t length = (size_t)prepared->plan.needs.list_length, lists = (size_t)outcome->lists;
    TRY(backend->download(backend, outcome->indices, outcome->placed.indices, lists * length * sizeof(int32_t), error));
    for (size_t list = 0; list < lists; list++) {
        const int padding = prepared->replay->first_keys[list / plan_lists(&prepared->plan)];
        for (size_t i = 0; i < (size_t)outcome->width; i++) {
            const int32_t key = outcome->indices[list * length + i];
            outcome->indices[list * outcome->width + i] = key < 0 ? key : key + padding;
        }
    }
    return STATUS_OK;
}

// If a method biases the logits or estimates a tail, its log-sums do not give the dense mass on its keys. So this
// attends to the same keys again, without either.
static Status attend_plainly(const Prepared *prepared, int step, const Outcome *outcome, Error *error) {
    const Replay *replay = prepared->replay;
    Backend *backend = replay->shape.backend;
    for (const Cohort *cohort = replay->cohorts; cohort < replay->cohorts + replay->cohort_count; cohort++) {
        const KvCache cache = replay_cohort_cache(replay, cohort);
        Decode decode = replay_decode(replay, cohort, step);
        decode.rule = prepared->plan.needs.rule;
        decode.budget = prepared->plan.needs.list_length;
        decode.indices = outcome->placed.indices + (size_t)cohort->row * plan_lists(&prepared->plan) * decode.budget;
        decode.output = outcome->placed.output;
        decode.log_sums = outcome->placed.log_sums + (size_t)cohort->row * replay->layer->heads;
        TRY(backend->attention->attend_listed(backend, &cache, &decode, NULL, error));
    }
    return STATUS_OK;
}

Status take_step(const Prepared *prepared, int step, const Outcome *outcome, Error *error) {
    const KvCache *cache = &prepared->replay->cache;
    Backend *backend = prepared->replay->shape.backend;
    const size_t head_bytes = sizeof(float) * cache->sequences * cache->group;
    const size_t flag_bytes = outcome->lists * sizeof(int32_t);
    Step made = replay_step(prepared->replay, step);
    made.output = outcome->placed.output;
    made.log_sums = outcome->placed.log_sums;
    made.indices = outcome->placed.indices;
    made.slow_lists = outcome->placed.slow_lists;
    if (outcome->slow_lists)
        TRY(backend->upload(backend, made.slow_lists, memset(outcome->slow_lists, 0, flag_bytes), flag_bytes, error));
    TRY(plan_step(&prepared->plan, cache, &prepared->memory, &made, error));
    if (outcome->slow_lists) TRY(backend->download(backend, outcome->slow_lists, made.slow_lists, flag_bytes, error));
    TRY(backend->download(backend, outcome->output, made.output, head_bytes * cache->value_dim, error));
    if (outcome->tail_log_sums)
        TRY(backend->download(backend, outcome->tail_log_sums, made.log_sums, head_bytes, error));
    if (outcome->tail_log_sums || prepared->plan.method->attention.biased)
        TRY(attend_plainly(prepared, step, outcome, error));
    TRY(backend->download(backend, outcome->log_sums, made.log_sums, head_bytes, error));
    return outcome->indices ? download_lists(prepared, outcome, error) : STATUS_OK;
}

Reads count_step_reads(const Prepared *prepared, int step, const Outcome *outcome) {
    const int batch = prepared->replay->layer->batch;
    const Outcome none = {0};
    if (!outcome) outcome = &none;
    Reads total = {0};
    for (int request = 0; request < batch; request++) {
        const Span visible = replay_visible(prepared->replay, step, request);
        const size_t first = (size_t)request * plan_lists(&prepared->plan) * outcome->width;
        const Reads reads = count_reads(&prepared->plan, outcome->indices ? outcome->indices + first : NULL,
                                        outcome->width, visible.end - visible.start, outcome->seen);
        total.keys += reads.keys;
        total.bytes += reads.bytes;
    }
    total.keys /= batch;
    return total;
}
