// Exact top-k: softmax over the keys of largest q.k. It reads every key, so it shows a budget's loss and no speedup.
#include "engine/methods/registry.h"

static Status make_plan(const Prompt *prompt, const void *index, Arena *arena, Plan *plan, Error *error) {
    (void)index;
    const KvCache *cache = &prompt->cache;
    plan->state =
        BACKEND_NEW(prompt->backend, arena, float, (size_t)decode_lists(cache, plan->decode.rule) * cache->capacity);
    plan->bytes_per_key = (double)(cache->sequences * cache_row_bytes(cache));
    return arena_check(arena, error);
}

static Status step(const Prompt *prompt, const void *index, const Plan *plan, const Decode *decode, int number,
                   Error *error) {
    (void)index, (void)number;
    Backend *backend = prompt->backend;
    TRY(backend->attention->score_keys(backend, &prompt->cache, decode, plan->state, error));
    TRY(backend->attention->select_top(backend, &prompt->cache, decode, plan->state, error));
    return backend->attention->attend_listed(backend, &prompt->cache, decode, NULL, error);
}

const Method TOPK_METHOD = {
    .name = "topk",
    .kind = KIND_ATTENTION,
    .revision = 1,
    .params = {BUDGET_PARAMS, GROUP_PARAMS, FORCED_PARAMS},
    .attention = {.plan = make_plan, .step = step},
};
