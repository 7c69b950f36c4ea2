#include "engine/methods/method.h"

#include "engine/base/numbers.h"

static const char GROUP_RULES[] = "max|sum|head"; // in the order of GroupRule

const Param BUDGET_PARAMS[] = {
    {"budget", PARAM_AMOUNT, STAGE_PLAN, "2%", 1, MOST_KEYS, NULL, "0.1%|0.25%|0.5%|1%|2%|3%|5%|10%|20%|50%|100%", NULL,
     "keys attended for each query, as a count or a share"},
    {"min-budget", PARAM_COUNT, STAGE_PLAN, "0", 0, MOST_KEYS, NULL, "0|32|64|128|256|512|1024|2048", "keys",
     "the budget is at least this many keys"},
    {0},
};

const Param GROUP_PARAMS[] = {
    {"group", PARAM_CHOICE, STAGE_PLAN, "max", .words = GROUP_RULES,
     .help = "a KV head's query heads choose by their largest score, by their sum, or each alone"},
    {0},
};

const Param FORCED_PARAMS[] = {
    {"sink", PARAM_COUNT, STAGE_PLAN, "0", 0, MOST_KEYS, NULL, "0|1|4|16|64", "keys",
     "first keys that are always attended, out of the budget"},
    {"recent", PARAM_COUNT, STAGE_PLAN, "0", 0, MOST_KEYS, NULL, "0|4|16|32|64|128|256|512", "keys",
     "latest keys that are always attended, out of the budget"},
    {0},
};

const Param SEED_PARAMS[] = {
    {"fit-seed", PARAM_COUNT, STAGE_INDEX, "1", 0, INT32_MAX, NULL, "1|2|3|4|5|6|7|8", NULL,
     "seed of the index's random directions"},
    {0},
};

static int read_budget(const Prompt *prompt) {
    const char *budget = settings_get(prompt->settings, "budget");
    if (!budget) return 0;
    const int keys = (int)param_amount_up(budget, prompt->total);
    const int least = settings_int(prompt->settings, "min-budget", 0);
    return MAX(keys, least);
}

static Status read_selection(const Prompt *prompt, Plan *plan, Error *error) {
    const char *group = settings_get(prompt->settings, "group");
    Decode *decode = &plan->decode;
    const int budget = plan->budget = read_budget(prompt), capacity = prompt->cache.capacity;
    const int sink = settings_int(prompt->settings, "sink", 0), recent = settings_int(prompt->settings, "recent", 0);
    if (budget < capacity && sink + recent > budget)
        return FAIL(error, STATUS_BAD_INPUT,
                    "--sink %d and --recent %d do not fit a budget of %d keys: raise --budget or --min-budget", sink,
                    recent, budget);
    *decode =
        (Decode){.rule = group ? param_word_index(GROUP_RULES, group) : GROUP_MAX, .budget = MIN(budget, capacity)};
    if (budget < capacity) decode->sink = sink, decode->recent = recent;
    return STATUS_OK;
}

Status method_plan(const Method *method, const Prompt *prompt, const void *index, Arena *arena, Plan *plan,
                   Error *error) {
    const KvCache *cache = &prompt->cache;
    Decode *decode = &plan->decode;
    *plan = (Plan){0};
    if (!method->attention.every_key) TRY(read_selection(prompt, plan, error));
    if (method->attention.plan) TRY(method->attention.plan(prompt, index, arena, plan, error));
    const size_t heads = (size_t)cache->sequences * cache->group, lists = (size_t)decode_lists(cache, decode->rule);
    if (!method->attention.every_key)
        decode->indices = BACKEND_NEW(prompt->backend, arena, int32_t, lists * decode->budget);
    decode->output = BACKEND_NEW(prompt->backend, arena, float, heads * cache->dim);
    decode->log_sums = BACKEND_NEW(prompt->backend, arena, float, heads);
    return arena_check(arena, error);
}

Status method_step(const Method *method, const Prompt *prompt, const void *index, const Plan *plan, const Query *query,
                   Error *error) {
    Decode decode = plan->decode;
    decode.q = query->q, decode.first = query->first, decode.end = query->end;
    return method->attention.step(prompt, index, plan, &decode, query->number, error);
}
