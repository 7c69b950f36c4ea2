// Quest: a page of keys scores sum_d max(q_d lo_d, q_d hi_d), from each channel's minimum and maximum. A step attends
// to the best pages and always to the last.
#include "engine/base/numbers.h"
#include "engine/methods/registry.h"

static const Param PARAMS[] = {
    {"page-keys", PARAM_COUNT, STAGE_INDEX, "16", 1, 1024, NULL, "4|8|16|32|64|128", "keys", "keys in each page"},
    {0},
};

static size_t bounds_size(const KvCache *cache, const PageIndex *index) {
    return (size_t)cache->sequences * index->pages * 2 * cache_row_bytes(cache);
}

static Status append(const Prompt *prompt, void *index, int first, int count, Error *error) {
    return prompt->backend->attention->page_bounds(prompt->backend, &prompt->cache, index, first, first + count, error);
}

static Status build_index(const Prompt *prompt, Arena *arena, void **built, Error *error) {
    PageIndex *index = *built = ARENA_NEW(arena, PageIndex, 1);
    TRY(arena_check(arena, error));
    index->page_keys = settings_int(prompt->settings, "page-keys", 1);
    index->pages = CEIL_DIV(prompt->cache.capacity, index->page_keys);
    index->bounds = BACKEND_NEW(prompt->backend, arena, char, bounds_size(&prompt->cache, index));
    TRY(arena_check(arena, error));
    return append(prompt, index, 0, prompt->count, error);
}

static Status make_plan(const Prompt *prompt, const void *index, Arena *arena, Plan *plan, Error *error) {
    (void)arena, (void)error;
    plan->bytes_per_key = (double)bounds_size(&prompt->cache, index) / prompt->cache.capacity;
    return STATUS_OK;
}

// Forcing the last page also keeps its bounds, which may cover later keys, from mattering.
static Status step(const Prompt *prompt, const void *index, const Plan *plan, const Decode *decode, int number,
                   Error *error) {
    (void)plan, (void)number;
    const int in_last_page = (decode->end - 1) % ((const PageIndex *)index)->page_keys + 1;
    Decode forced = *decode;
    forced.recent = MIN(MAX(decode->recent, in_last_page), decode->budget - decode->sink);
    return prompt->backend->attention->page_step(prompt->backend, &prompt->cache, index, &forced, error);
}

static Status diagnose(const Prompt *prompt, const void *index, int end, Result *result, Error *error) {
    (void)end, (void)error;
    values_set(&result->metrics, "index_bytes", (double)bounds_size(&prompt->cache, index));
    return STATUS_OK;
}

const Method QUEST_METHOD = {
    .name = "quest",
    .kind = KIND_ATTENTION,
    .revision = 1,
    .params = {BUDGET_PARAMS, PARAMS, GROUP_PARAMS, FORCED_PARAMS},
    .departure = "the worst page taken is cut short to meet the budget exactly",
    .attention = {.index = build_index, .append = append, .plan = make_plan, .step = step, .diagnose = diagnose},
};
