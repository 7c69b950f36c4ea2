// Exact top-k: softmax over the keys of largest q.k. It reads every key, so it shows a budget's loss and no speedup.
#include "engine/methods/registry.h"

// The step's memory holds the scores.
static Status describe(const Prompt *largest, Needs *needs, Error *error) {
    (void)error;
    const KvCache *cache = &largest->cache;
    needs->step_bytes = sizeof(float) * decode_lists(cache, needs->rule) * cache->capacity;
    needs->bytes_per_key = (double)(cache->kv_heads * cache_key_bytes(cache));
    return STATUS_OK;
}

static Status step(const Prompt *prompt, const void *state, const Allotment *allotment, const Decode *decode,
                   int number, Error *error) {
    (void)state, (void)allotment, (void)number;
    Backend *backend = prompt->backend;
    float *scores = (void *)prompt->step_memory;
    TRY(backend->attention->score_keys(backend, &prompt->cache, decode, scores, error));
    return backend->attention->select_top(backend, &prompt->cache, decode, scores, error);
}

const Method TOPK_METHOD = {
    .name = "topk",
    .kind = KIND_ATTENTION,
    .revision = 1,
    .params = {BUDGET_PARAMS, EXACT_GROUP_PARAMS, FORCED_PARAMS},
    .attention = {.describe = describe, .step = step},
};
