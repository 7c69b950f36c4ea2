// Takes one attention layer through a method's stages, each of them cached.
#include "engine/replay/attention.h"

#include <string.h>

#include "engine/base/bitmap.h"
#include "engine/base/clock.h"
#include "engine/base/numbers.h"
#include "engine/methods/registry.h"
#include "engine/replay/explain.h"

typedef struct {
    Plan plan;
    double microseconds;
} CachedPlan;

Status build_index(const Method *method, const Prompt *prompt, int end, Arena *arena, void **index,
                   double *microseconds, Error *error) {
    Backend *backend = prompt->backend;
    *index = NULL;
    if (!method->attention.index) return STATUS_OK;
    TRY(backend->finish(backend, error));
    const double start = clock_microseconds();
    TRY(method->attention.index(prompt, arena, index, error));
    TRY(backend->finish(backend, error));
    *microseconds = clock_microseconds() - start;
    if (!method->attention.append) return STATUS_OK;
    return method->attention.append(prompt, *index, prompt->count, end - prompt->count, error);
}

Status build_plan(const Method *method, const Prompt *prompt, const void *index, Arena *arena, Plan *plan,
                  double *microseconds, Error *error) {
    Backend *backend = prompt->backend;
    TRY(backend->finish(backend, error));
    const double start = clock_microseconds();
    TRY(method_plan(method, prompt, index, arena, plan, error));
    TRY(backend->finish(backend, error));
    *microseconds = clock_microseconds() - start;
    return STATUS_OK;
}

static void release_index(void *value) {
    result_free(&((CachedIndex *)value)->diagnosis);
}

static Status prepare_index(Prepared *prepared, Error *error) {
    const LayerRun *run = prepared->run;
    const uint64_t key = key_with_method(0, prepared->method, run->settings, STAGE_INDEX);
    TRY(cache_enter(run->cache, prepared->replay_entry, key, sizeof(CachedIndex), &prepared->index_entry, error));
    CacheEntry *entry = prepared->index_entry;
    CachedIndex *built = prepared->built = entry->value;
    prepared->reused = entry->ready;
    if (entry->ready) return STATUS_OK;
    entry->release = release_index;
    TRY(progress_report(run->backend->progress, STAGE_INDEX, 0, error));
    TRY(build_index(prepared->method, &prepared->prompt, replay_end(prepared->replay), &entry->arena, &built->index,
                    &built->index_us, error));
    entry->ready = true;
    return STATUS_OK;
}

Status prepare_method(const LayerRun *run, CacheEntry *replay_entry, const Method *method, Prepared *prepared,
                      Error *error) {
    const Replay *replay = replay_entry->value;
    *prepared = (Prepared){
        .run = run, .replay = replay, .replay_entry = replay_entry, .method = method, .prompt = replay->prompt};
    prepared->prompt.settings = run->settings;
    TRY(prepare_index(prepared, error));

    CacheEntry *entry = NULL;
    const uint64_t key = key_with_method(0, method, run->settings, STAGE_PLAN);
    TRY(cache_enter(run->cache, prepared->index_entry, key, sizeof(CachedPlan), &entry, error));
    CachedPlan *cached = entry->value;
    if (!entry->ready) {
        TRY(progress_report(run->backend->progress, STAGE_PLAN, 0, error));
        TRY(build_plan(method, &prepared->prompt, prepared->built->index, &entry->arena, &cached->plan,
                       &cached->microseconds, error));
        entry->ready = true;
    }
    prepared->plan = &cached->plan;
    prepared->plan_us = &cached->microseconds;
    return STATUS_OK;
}

Outcome outcome_allocate(const Prepared *prepared, Arena *arena) {
    const KvCache *cache = &prepared->prompt.cache;
    const Decode *decode = &prepared->plan->decode;
    const size_t heads = (size_t)cache->sequences * cache->group;
    const int lists = decode_lists(cache, decode->rule);
    return (Outcome){
        .lists = lists,
        .width = decode->budget,
        .indices = decode->indices ? ARENA_NEW(arena, int32_t, (size_t)lists * decode->budget) : NULL,
        .output = ARENA_NEW(arena, float, heads * cache->dim),
        .log_sums = ARENA_NEW(arena, float, heads),
        .slow_lists = decode->slow_lists ? ARENA_NEW(arena, int32_t, lists) : NULL,
        .seen = ARENA_NEW(arena, uint32_t, bitmap_words(cache->capacity)),
    };
}

Status take_step(const Prepared *prepared, int step, const Outcome *outcome, Error *error) {
    Backend *backend = prepared->prompt.backend;
    const KvCache *cache = &prepared->prompt.cache;
    const Query query = replay_query(prepared->replay, step);
    const size_t heads = (size_t)cache->sequences * cache->group;
    Decode decode = prepared->plan->decode;
    const size_t flag_bytes = outcome->lists * sizeof(int32_t);
    if (outcome->slow_lists)
        TRY(backend->upload(backend, decode.slow_lists, memset(outcome->slow_lists, 0, flag_bytes), flag_bytes, error));
    TRY(method_step(prepared->method, &prepared->prompt, prepared->built->index, prepared->plan, &query, error));
    if (outcome->slow_lists) TRY(backend->download(backend, outcome->slow_lists, decode.slow_lists, flag_bytes, error));
    TRY(backend->download(backend, outcome->output, decode.output, heads * cache->dim * sizeof(float), error));
    if (prepared->method->attention.biased) {
        decode.q = query.q, decode.first = query.first, decode.end = query.end;
        TRY(backend->attention->attend_listed(backend, cache, &decode, NULL, error));
    }
    TRY(backend->download(backend, outcome->log_sums, decode.log_sums, heads * sizeof(float), error));
    if (!outcome->indices) return STATUS_OK;
    return backend->download(backend, outcome->indices, decode.indices,
                             (size_t)outcome->lists * outcome->width * sizeof(int32_t), error);
}

double count_keys_read(const Prepared *prepared, const Query *query, const Outcome *outcome) {
    if (!outcome->indices) return query->end - query->first;
    const int sequences = prepared->prompt.cache.sequences;
    const size_t size = (size_t)(outcome->lists / sequences) * outcome->width;
    int64_t distinct = 0;
    for (int sequence = 0; sequence < sequences; sequence++) {
        const int32_t *keys = outcome->indices + sequence * size;
        for (size_t i = 0; i < size; i++) {
            if (keys[i] < 0) continue;
            distinct += !bitmap_has(outcome->seen, keys[i]);
            bitmap_add(outcome->seen, keys[i]);
        }
        for (size_t i = 0; i < size; i++)
            if (keys[i] >= 0) outcome->seen[keys[i] / 32] = 0;
    }
    return (double)distinct / sequences;
}

double count_bytes_read(const Prepared *prepared, const Query *query, double keys_read) {
    const KvCache *cache = &prepared->prompt.cache;
    const Plan *plan = prepared->plan;
    const int visible = query->end - query->first, passed_over = MIN(plan->reranked, visible) - plan->decode.budget;
    const double rows =
        2 * keys_read * cache->sequences + (double)decode_lists(cache, plan->decode.rule) * MAX(passed_over, 0);
    return rows * (double)cache_row_bytes(cache) + plan->bytes_per_key * visible + plan->bytes;
}

static Status add_diagnosis(const Prepared *prepared, Result *result, Error *error) {
    CachedIndex *built = prepared->built;
    if (!prepared->method->attention.diagnose) return STATUS_OK;
    if (!built->diagnosed) {
        result_free(&built->diagnosis);
        TRY(prepared->method->attention.diagnose(&prepared->prompt, built->index, replay_end(prepared->replay),
                                                 &built->diagnosis, error));
        built->diagnosed = true;
    }
    return result_include(result, &built->diagnosis, error);
}

// Counts what the last step reads, which is the step that gets timed.
static Status measure_traffic(const Prepared *prepared, Values *traffic, Error *error) {
    SCOPED_ARENA(arena);
    const Outcome outcome = outcome_allocate(prepared, &arena);
    TRY(arena_check(&arena, error));
    const Query query = replay_query(prepared->replay, prepared->replay->steps - 1);
    TRY(take_step(prepared, query.number, &outcome, error));
    const double keys = count_keys_read(prepared, &query, &outcome);
    values_set(traffic, "keys_read", keys);
    values_set(traffic, "bytes_read", count_bytes_read(prepared, &query, keys));
    return STATUS_OK;
}

Status run_attention(const LayerRun *run, Result *result, Error *error) {
    CacheEntry *replay_entry = NULL;
    TRY(replay_open(run, &replay_entry, error));
    const Replay *replay = replay_entry->value;
    const bool dense = replay->prompt.count == 0 || run->layer->number < settings_int(run->settings, "dense-layers", 0);
    Prepared prepared;
    TRY(prepare_method(run, replay_entry, dense ? &DENSE_METHOD : run->method, &prepared, error));
    if (run->explained_head) return explain_attention(&prepared, *run->explained_head, result, error);
    TRY(settings_set_integer(&result->facts, "keys", replay->layer->keys, error));
    TRY(settings_set_integer(&result->facts, "evaluated_queries", replay->steps, error));
    if (prepared.method->attention.index)
        TRY(settings_set(&result->facts, "index", prepared.reused ? "reused" : "built", error));

    if (run->timed || !run->scored) TRY(measure_traffic(&prepared, &result->metrics, error));
    const double bytes = values_get(&result->metrics, "bytes_read");
    if (run->scored) TRY(score_attention(&prepared, result, error));
    if (run->scored) TRY(add_diagnosis(&prepared, result, error));
    return run->timed ? time_attention(&prepared, bytes, result, error) : STATUS_OK;
}
