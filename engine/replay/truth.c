#include "engine/replay/truth.h"

#include <math.h>

// Up to this size the exact scores of all steps are kept, so that a new budget only has to select again.
static const size_t MOST_SCORE_BYTES = (size_t)512 << 20;

static Status attend_densely(const Replay *replay, Arena *arena, DenseTruth *truth, Error *error) {
    SCOPED_ARENA(scratch);
    Backend *backend = replay->shape.backend;
    const AttentionLayer *layer = replay->layer;
    const size_t heads = (size_t)layer->batch * layer->heads, size = heads * layer->value_dim;
    float *output = BACKEND_NEW(backend, &scratch, float, size);
    float *log_sums = BACKEND_NEW(backend, &scratch, float, heads);
    truth->output = ARENA_NEW(arena, float, (replay->steps * size));
    truth->log_sums = ARENA_NEW(arena, float, (replay->steps * heads));
    TRY(arena_check(&scratch, error));
    TRY(arena_check(arena, error));
    for (int step = 0; step < replay->steps; step++) {
        TRY(progress_report(backend->progress, STAGE_WORKLOAD, (double)step / replay->steps, error));
        for (const Cohort *cohort = replay->cohorts; cohort < replay->cohorts + replay->cohort_count; cohort++) {
            const KvCache cache = replay_cohort_cache(replay, cohort);
            const size_t first_head = (size_t)cohort->row * layer->heads;
            Decode decode = replay_decode(replay, cohort, step);
            decode.output = output + first_head * layer->value_dim;
            decode.log_sums = log_sums + first_head;
            TRY(backend->attention->attend_dense(backend, &cache, &decode, error));
        }
        TRY(backend->download(backend, truth->output + step * size, output, size * sizeof(float), error));
        TRY(backend->download(backend, truth->log_sums + step * heads, log_sums, heads * sizeof(float), error));
    }
    for (size_t i = 0; i < replay->steps * heads; i++)
        if (!isfinite(truth->log_sums[i]))
            return FAIL(error, STATUS_BAD_INPUT, "the logits of layer %d overflow fp32", replay->shape.layer);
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

// Writes `scores` [lists, capacity], in the back end's memory.
static Status score_step(const Prepared *prepared, int step, float *scores, Error *error) {
    const Replay *replay = prepared->replay;
    Backend *backend = replay->shape.backend;
    for (const Cohort *cohort = replay->cohorts; cohort < replay->cohorts + replay->cohort_count; cohort++) {
        const KvCache cache = replay_cohort_cache(replay, cohort);
        Decode decode = replay_decode(replay, cohort, step);
        decode.rule = prepared->plan.needs.rule;
        const size_t first_list = (size_t)cohort->row * plan_lists(&prepared->plan);
        TRY(backend->attention->score_keys(backend, &cache, &decode, scores + first_list * cache.capacity, error));
    }
    return STATUS_OK;
}

// Sets `scores` to [steps, lists, capacity] in the back end's memory, or to NULL if that is too large to keep.
static Status find_scores(const Prepared *prepared, const float **scores, Error *error) {
    const Replay *replay = prepared->replay;
    const GroupRule rule = prepared->plan.needs.rule;
    Backend *backend = replay->shape.backend;
    const size_t size = (size_t)decode_lists(&replay->cache, rule) * replay->cache.capacity;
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
        TRY(score_step(prepared, step, *kept + step * size, error));
    }
    entry->ready = true;
    *scores = *kept;
    return STATUS_OK;
}

static int exact_budget(const Prepared *prepared, const Cohort *cohort) {
    const int asked = prepared_asked(prepared, cohort);
    return MIN(asked, prepared->replay->layer->keys);
}

// Selects for one cohort by the step's `scores`, through the arrays of `placed`, and adds the outcome to the truth.
static Status select_cohort(const Prepared *prepared, const Cohort *cohort, int step, const float *scores,
                            const Decode *placed, const ExactTruth *truth, Error *error) {
    const Replay *replay = prepared->replay;
    const AttentionLayer *layer = replay->layer;
    Backend *backend = replay->shape.backend;
    // Only the log-sums are wanted, so the values need not be read.
    KvCache cache = replay_cohort_cache(replay, cohort);
    cache.v = cache.k;
    cache.v_strides = cache.k_strides;
    cache.value_dim = cache.dim;
    Decode decode = replay_decode(replay, cohort, step);
    decode.rule = prepared->plan.needs.rule;
    decode.budget = exact_budget(prepared, cohort);
    decode.indices = placed->indices;
    decode.output = placed->output;
    decode.log_sums = placed->log_sums;
    const size_t own_lists = (size_t)plan_lists(&prepared->plan), lists = own_lists * cohort->count;
    const size_t request = (size_t)step * layer->batch + cohort->row, width = (size_t)truth->width;
    int32_t *keys = truth->indices + request * own_lists * width;
    if (decode.budget > 0) {
        TRY(backend->attention->select_top(backend, &cache, &decode, scores + cohort->row * own_lists * cache.capacity,
                                           error));
        TRY(backend->download(backend, keys, decode.indices, lists * decode.budget * sizeof *keys, error));
        TRY(backend->download(backend, truth->log_sums + request * layer->heads, decode.log_sums,
                              sizeof(float) * cohort->count * layer->heads, error));
    }
    // The lists are spread to their full width in place, so this goes backwards.
    for (size_t i = lists * width; i-- > 0;) {
        const int32_t key = i % width < (size_t)decode.budget ? keys[i / width * decode.budget + i % width] : -1;
        keys[i] = key < 0 ? key : key + cohort->first_key;
    }
    return STATUS_OK;
}

static Status select_exactly(const Prepared *prepared, int width, Arena *arena, ExactTruth *truth, Error *error) {
    SCOPED_ARENA(scratch);
    const Replay *replay = prepared->replay;
    const KvCache *cache = &replay->cache;
    Backend *backend = replay->shape.backend;
    const size_t heads = (size_t)cache->sequences * cache->group;
    const size_t lists = (size_t)decode_lists(cache, prepared->plan.needs.rule);
    const float *kept = NULL;
    TRY(find_scores(prepared, &kept, error));
    float *fresh = kept ? NULL : BACKEND_NEW(backend, &scratch, float, lists * cache->capacity);
    const Decode placed = {
        .indices = BACKEND_NEW(backend, &scratch, int32_t, lists * width),
        .output = BACKEND_NEW(backend, &scratch, float, heads * cache->dim),
        .log_sums = BACKEND_NEW(backend, &scratch, float, heads),
    };
    *truth = (ExactTruth){.width = width,
                          .indices = ARENA_NEW(arena, int32_t, replay->steps * lists * width),
                          .log_sums = ARENA_NEW(arena, float, (replay->steps * heads))};
    TRY(arena_check(&scratch, error));
    TRY(arena_check(arena, error));
    for (int step = 0; step < replay->steps; step++) {
        TRY(progress_report(backend->progress, STAGE_PLAN, (double)step / replay->steps, error));
        if (!kept) TRY(score_step(prepared, step, fresh, error));
        const float *scores = kept ? kept + step * lists * cache->capacity : fresh;
        for (int i = 0; i < replay->cohort_count; i++)
            TRY(select_cohort(prepared, &replay->cohorts[i], step, scores, &placed, truth, error));
    }
    return STATUS_OK;
}

Status find_exact_truth(const Prepared *prepared, const ExactTruth **truth, Error *error) {
    uint64_t key = key_with_text(prepared->plan.needs.rule, "exact truth");
    int width = 0;
    for (int i = 0; i < prepared->replay->cohort_count; i++) {
        const int budget = exact_budget(prepared, &prepared->replay->cohorts[i]);
        key = key_with_number(key, budget);
        width = MAX(width, budget);
    }
    *truth = NULL;
    if (width == 0) return STATUS_OK;
    CacheEntry *entry = NULL;
    TRY(cache_enter(prepared->run->cache, prepared->replay_entry, key, sizeof **truth, &entry, error));
    if (!entry->ready) TRY(select_exactly(prepared, width, &entry->arena, entry->value, error));
    entry->ready = true;
    *truth = entry->value;
    return STATUS_OK;
}
