#include "engine/replay/truth.h"

#include <math.h>

// Up to this size the exact scores of all steps are kept, so that a new budget only has to select again.
static const size_t MOST_SCORE_BYTES = (size_t)512 << 20;

static Decode decode_for(const Replay *replay, int step, const Decode *shared) {
    const Query query = replay_query(replay, step);
    Decode decode = *shared;
    decode.q = query.q, decode.first = query.first, decode.end = query.end;
    return decode;
}

static Status attend_densely(const Replay *replay, Arena *arena, DenseTruth *truth, Error *error) {
    SCOPED_ARENA(scratch);
    Backend *backend = replay->prompt.backend;
    const KvCache *cache = &replay->prompt.cache;
    const size_t heads = (size_t)cache->sequences * cache->group, size = heads * cache->dim;
    const Decode shared = {.output = BACKEND_NEW(backend, &scratch, float, size),
                           .log_sums = BACKEND_NEW(backend, &scratch, float, heads)};
    *truth =
        (DenseTruth){ARENA_NEW(arena, float, (replay->steps * size)), ARENA_NEW(arena, float, (replay->steps * heads))};
    TRY(arena_check(&scratch, error));
    TRY(arena_check(arena, error));
    for (int step = 0; step < replay->steps; step++) {
        TRY(progress_report(backend->progress, STAGE_WORKLOAD, (double)step / replay->steps, error));
        const Decode decode = decode_for(replay, step, &shared);
        TRY(backend->attention->attend_dense(backend, cache, &decode, error));
        TRY(backend->download(backend, truth->output + step * size, decode.output, size * sizeof(float), error));
        TRY(backend->download(backend, truth->log_sums + step * heads, decode.log_sums, heads * sizeof(float), error));
    }
    for (size_t i = 0; i < replay->steps * heads; i++)
        if (!isfinite(truth->log_sums[i]))
            return FAIL(error, STATUS_BAD_INPUT, "the logits of layer %d overflow fp32", replay->prompt.layer);
    return STATUS_OK;
}

Status find_dense_truth(const Prepared *prepared, const DenseTruth **truth, Error *error) {
    CacheEntry *entry = NULL;
    TRY(cache_enter(prepared->run->cache, prepared->replay_entry, key_with_text(0, "dense truth"), sizeof **truth,
                    &entry, error));
    if (!entry->ready) TRY(attend_densely(prepared->replay, &entry->arena, entry->value, error));
    entry->ready = true;
    *truth = entry->value;
    return STATUS_OK;
}

// Sets `scores` to [steps, lists, capacity] in the back end's memory, or to NULL if that is too large to keep.
static Status find_scores(const Prepared *prepared, GroupRule rule, const float **scores, Error *error) {
    const Replay *replay = prepared->replay;
    Backend *backend = replay->prompt.backend;
    const size_t size = (size_t)decode_lists(&replay->prompt.cache, rule) * replay->prompt.cache.capacity;
    *scores = NULL;
    if (replay->steps * size * sizeof(float) > MOST_SCORE_BYTES) return STATUS_OK;
    CacheEntry *entry = NULL;
    TRY(cache_enter(prepared->run->cache, prepared->replay_entry, key_with_text(rule, "scores"), sizeof(float *),
                    &entry, error));
    float **kept = entry->value;
    if (!entry->ready) *kept = BACKEND_NEW(backend, &entry->arena, float, (replay->steps * size));
    TRY(arena_check(&entry->arena, error));
    for (int step = 0; !entry->ready && step < replay->steps; step++) {
        TRY(progress_report(backend->progress, STAGE_WORKLOAD, (double)step / replay->steps, error));
        const Decode decode = decode_for(replay, step, &(Decode){.rule = rule});
        TRY(backend->attention->score_keys(backend, &replay->prompt.cache, &decode, *kept + step * size, error));
    }
    entry->ready = true;
    *scores = *kept;
    return STATUS_OK;
}

static Status select_exactly(const Prepared *prepared, int budget, Arena *arena, ExactTruth *truth, Error *error) {
    SCOPED_ARENA(scratch);
    const Replay *replay = prepared->replay;
    Backend *backend = replay->prompt.backend;
    KvCache keys_only = replay->prompt.cache;
    const KvCache *cache = &keys_only;
    keys_only.v = keys_only.k; // only the log-sums are wanted, so the values need not be read
    const GroupRule rule = prepared->plan->decode.rule;
    const size_t heads = (size_t)cache->sequences * cache->group, lists = (size_t)decode_lists(cache, rule);
    const float *kept = NULL;
    TRY(find_scores(prepared, rule, &kept, error));
    float *fresh = kept ? NULL : BACKEND_NEW(backend, &scratch, float, lists * cache->capacity);
    const Decode shared = {
        .rule = rule,
        .budget = budget,
        .indices = BACKEND_NEW(backend, &scratch, int32_t, lists * budget),
        .output = BACKEND_NEW(backend, &scratch, float, heads * cache->dim),
        .log_sums = BACKEND_NEW(backend, &scratch, float, heads),
    };
    *truth = (ExactTruth){ARENA_NEW(arena, int32_t, replay->steps * lists * budget),
                          ARENA_NEW(arena, float, (replay->steps * heads))};
    TRY(arena_check(&scratch, error));
    TRY(arena_check(arena, error));
    for (int step = 0; step < replay->steps; step++) {
        TRY(progress_report(backend->progress, STAGE_PLAN, (double)step / replay->steps, error));
        const Decode decode = decode_for(replay, step, &shared);
        if (!kept) TRY(backend->attention->score_keys(backend, cache, &decode, fresh, error));
        TRY(backend->attention->select_top(backend, cache, &decode,
                                           kept ? kept + step * lists * cache->capacity : fresh, error));
        TRY(backend->attention->attend_listed(backend, cache, &decode, NULL, error));
        TRY(backend->download(backend, truth->indices + step * lists * budget, decode.indices,
                              lists * budget * sizeof(int32_t), error));
        TRY(backend->download(backend, truth->log_sums + step * heads, decode.log_sums, heads * sizeof(float), error));
    }
    return STATUS_OK;
}

Status find_exact_truth(const Prepared *prepared, int budget, const ExactTruth **truth, Error *error) {
    const uint64_t key = key_with_number(key_with_text(prepared->plan->decode.rule, "exact truth"), budget);
    CacheEntry *entry = NULL;
    TRY(cache_enter(prepared->run->cache, prepared->replay_entry, key, sizeof **truth, &entry, error));
    if (!entry->ready) TRY(select_exactly(prepared, budget, &entry->arena, entry->value, error));
    entry->ready = true;
    *truth = entry->value;
    return STATUS_OK;
}
