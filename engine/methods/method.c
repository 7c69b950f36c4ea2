#include "engine/methods/method.h"

#include "engine/base/numbers.h"

enum { ARRAY_ALIGNMENT = 256 };

static const char GROUP_RULES[] = "max|sum|head|mass"; // in the order of GroupRule

const Param BUDGET_PARAMS[] = {
    {"budget", PARAM_AMOUNT, STAGE_PLAN, "2%", 1, MOST_KEYS, NULL, "0.1%|0.25%|0.5%|1%|2%|3%|5%|10%|20%|50%|100%", NULL,
     "keys attended for each query, as a count or a share"},
    {"min-budget", PARAM_COUNT, STAGE_PLAN, "0", 0, MOST_KEYS, NULL, "0|32|64|128|256|512|1024|2048", "keys",
     "the budget is at least this many keys"},
    {0},
};

const Param GROUP_PARAMS[] = {
    {"group", PARAM_CHOICE, STAGE_PLAN, "max", .words = "max|sum|head",
     .help = "a KV head's query heads choose by their largest score, by their sum, or each alone"},
    {0},
};

const Param EXACT_GROUP_PARAMS[] = {
    {"group", PARAM_CHOICE, STAGE_PLAN, "max", .words = GROUP_RULES,
     .help = "a KV head's query heads choose by largest score, summed score, each alone, or (topk, python) summed "
             "probability"},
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

void *slot_array(SlotArrays *arrays, size_t bytes_of_slot) {
    const size_t start = arrays->used;
    arrays->used += ROUND_UP(bytes_of_slot * arrays->slots, ARRAY_ALIGNMENT);
    return arrays->memory ? arrays->memory + start + arrays->slot * bytes_of_slot : NULL;
}

static int read_budget(const Settings *settings, int total) {
    const char *budget = settings_get(settings, "budget");
    if (!budget) return 0;
    const int keys = (int)param_amount_up(budget, total);
    const int least = settings_int(settings, "min-budget", 0);
    return MAX(keys, least);
}

int method_list_length(const Prompt *prompt) {
    const int budget = read_budget(prompt->settings, prompt->cache.capacity);
    return MIN(budget, prompt->cache.capacity);
}

Status method_describe(const Method *method, const Prompt *largest, Needs *needs, Error *error) {
    const char *group = settings_get(largest->settings, "group");
    *needs = (Needs){0};
    if (method->attention.every_key) return STATUS_OK;
    needs->rule = group ? param_word_index(GROUP_RULES, group) : GROUP_MAX;
    needs->list_length = method_list_length(largest);
    return method->attention.describe ? method->attention.describe(largest, needs, error) : STATUS_OK;
}

Status method_allot(const Method *method, const Prompt *prompt, const void *state, const Needs *needs, Arena *arena,
                    Allotment *allotment, Error *error) {
    const int asked = read_budget(prompt->settings, prompt->total), capacity = prompt->cache.capacity;
    const int sink = settings_int(prompt->settings, "sink", 0), recent = settings_int(prompt->settings, "recent", 0);
    if (asked < capacity && sink + recent > asked)
        return FAIL(error, STATUS_BAD_INPUT,
                    "--sink %d and --recent %d do not fit a budget of %d keys: raise --budget or --min-budget", sink,
                    recent, asked);
    *allotment = (Allotment){.asked = asked, .budget.keys = capacity};
    if (asked < capacity) allotment->budget = (Budget){.keys = asked, .sink = sink, .recent = recent};
    return method->attention.plan ? method->attention.plan(prompt, state, needs, arena, allotment, error) : STATUS_OK;
}

Status prompt_keys(const Prompt *prompt, int first, int count, Arena *arena, KeyRange *keys, Error *error) {
    const KvCache *cache = &prompt->cache;
    *keys = cache_keys(cache, first, count);
    if (cache_has_plain_rows(cache) || count == 0) return STATUS_OK;
    char *rows = BACKEND_NEW(prompt->backend, arena, char, cache_key_bytes(cache) * cache->sequences * count);
    TRY(arena_check(arena, error));
    keys->rows = rows;
    keys->pitch = count;
    const RowSample sample = {.first = first, .count = count, .spacing = 1};
    return prompt->backend->attention->gather_rows(prompt->backend, cache, &sample, rows, error);
}
