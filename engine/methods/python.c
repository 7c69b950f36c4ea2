// The user's own method, as a Python file. The script goes through all the steps when the budget is planned, and a step
// here only attends to the keys that it chose.
#include "engine/methods/registry.h"
#include "engine/methods/script.h"

enum { EARLIER_QUERIES = 256 };

static const Param PARAMS[] = {
    {"script", PARAM_PATH, STAGE_INDEX, .is_repeatable = true,
     .help = "for --method python: a file with BYTES_PER_KEY, and scores(q, k) or attend(q, k, v, budget)"},
    {0},
};

static Status describe(const Prompt *largest, Needs *needs, Error *error) {
    if (!largest->script)
        return FAIL(error, STATUS_BAD_INPUT,
                    "--method python runs only in the keysieve program and in SparseAttention");
    if (!settings_get(largest->settings, "script"))
        return FAIL(error, STATUS_BAD_INPUT, "--method python needs --script FILE");
    ScriptTraits traits;
    TRY(largest->script->describe(largest->script, largest, &traits, error));
    needs->queries = EARLIER_QUERIES;
    needs->bytes_per_key = largest->cache.kv_heads * traits.bytes_per_key;
    if (traits.attends) needs->list_length = largest->cache.capacity;
    return STATUS_OK;
}

static Status make_plan(const Prompt *prompt, const void *state, const Needs *needs, Arena *arena, Allotment *allotment,
                        Error *error) {
    (void)state;
    ScriptChoices *choices = ARENA_NEW(arena, ScriptChoices, 1);
    TRY(arena_check(arena, error));
    TRY(prompt->script->choose(prompt->script, prompt, needs, allotment->budget, arena, choices, error));
    allotment->state = choices;
    allotment->budget = (Budget){.keys = choices->width};
    return STATUS_OK;
}

// A replay's outputs are fp32. The log-sums stay those of the chosen keys, so `mass` means what it always does.
static Status step(const Prompt *prompt, const void *state, const Allotment *allotment, const Decode *decode,
                   int number, Error *error) {
    (void)state;
    Backend *backend = prompt->backend;
    const KvCache *cache = &prompt->cache;
    const ScriptChoices *choices = allotment->state;
    const size_t keys = (size_t)decode_lists(cache, decode->rule) * choices->width;
    TRY(backend->upload(backend, decode->indices, choices->lists + number * keys, keys * sizeof(int32_t), error));
    TRY(backend->attention->attend_listed(backend, cache, decode, NULL, error));
    if (!choices->output) return STATUS_OK;
    const size_t values = (size_t)cache->sequences * cache->group * cache->value_dim;
    return backend->upload(backend, decode->output, choices->output + number * values, values * sizeof(float), error);
}

const Method PYTHON_METHOD = {
    .name = "python",
    .kind = KIND_ATTENTION,
    .revision = 1,
    .params = {PARAMS, BUDGET_PARAMS, EXACT_GROUP_PARAMS, FORCED_PARAMS},
    .untuned = true,
    .attention = {.describe = describe, .plan = make_plan, .step = step},
};
