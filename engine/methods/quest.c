// Quest: a page of keys scores sum_d max(q_d lo_d, q_d hi_d), from each channel's minimum and maximum. A step attends
// to the best pages and always to the last.
#include "engine/base/numbers.h"
#include "engine/methods/registry.h"

static const Param PARAMS[] = {
    {"page-keys", PARAM_COUNT, STAGE_INDEX, "16", 1, 1024, NULL, "4|8|16|32|64|128", "keys", "keys in each page"},
    {0},
};

static size_t request_bytes(const KvCache *cache, const PageIndex *index) {
    return (size_t)cache->kv_heads * index->pages * 2 * cache_key_bytes(cache);
}

static PageIndex locate(const Prompt *prompt) {
    SlotArrays arrays = prompt_arrays(prompt, prompt->index_memory);
    PageIndex index = {.page_keys = settings_int(prompt->settings, "page-keys", 1)};
    index.pages = CEIL_DIV(prompt->cache.capacity, index.page_keys);
    index.bounds = slot_array(&arrays, request_bytes(&prompt->cache, &index));
    return index;
}

static Status describe(const Prompt *largest, Needs *needs, Error *error) {
    (void)error;
    const PageIndex index = locate(largest);
    needs->index_bytes = largest->slots * request_bytes(&largest->cache, &index);
    needs->bytes_per_key = (double)request_bytes(&largest->cache, &index) / largest->cache.capacity;
    return STATUS_OK;
}

static Status append(const Prompt *prompt, void *state, int first, int count, Error *error) {
    (void)state;
    const PageIndex index = locate(prompt);
    return prompt->backend->attention->page_bounds(prompt->backend, &prompt->cache, &index, first, first + count,
                                                   error);
}

static Status build_index(const Prompt *prompt, Arena *arena, void **state, Error *error) {
    (void)arena;
    return append(prompt, *state, 0, prompt->count, error);
}

static Status step(const Prompt *prompt, const void *state, const Allotment *allotment, const Decode *decode,
                   int number, Error *error) {
    (void)state, (void)allotment, (void)number;
    const PageIndex index = locate(prompt);
    return prompt->backend->attention->page_step(prompt->backend, &prompt->cache, &index, decode, error);
}

static Status diagnose(const Prompt *prompt, const void *state, int end, Result *result, Error *error) {
    (void)state, (void)end, (void)error;
    const PageIndex index = locate(prompt);
    values_set(&result->metrics, "index_bytes",
               (double)(cache_requests(&prompt->cache) * request_bytes(&prompt->cache, &index)));
    return STATUS_OK;
}

const Method QUEST_METHOD = {
    .name = "quest",
    .kind = KIND_ATTENTION,
    .revision = 1,
    .params = {BUDGET_PARAMS, PARAMS, GROUP_PARAMS, FORCED_PARAMS},
    .departure =
        "the worst page taken is cut short to meet the budget exactly; the paper keeps the first two layers dense "
        "and chooses pages for each query head, which here takes --dense-layers 2 --group head",
    .attention = {.describe = describe, .index = build_index, .append = append, .step = step, .diagnose = diagnose},
};
