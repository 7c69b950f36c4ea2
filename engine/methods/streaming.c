// StreamingLLM: the first four keys and the most recent ones.
#include "engine/base/numbers.h"
#include "engine/methods/registry.h"

enum { SINK = 4 };

// Forced keys fill the budget, so the selection needs no scores.
static Status make_plan(const Prompt *prompt, const void *state, const Needs *needs, Arena *arena, Allotment *allotment,
                        Error *error) {
    (void)prompt, (void)state, (void)needs, (void)arena, (void)error;
    Budget *budget = &allotment->budget;
    budget->sink = MIN(SINK, budget->keys);
    budget->recent = budget->keys - budget->sink;
    return STATUS_OK;
}

static Status step(const Prompt *prompt, const void *state, const Allotment *allotment, const Decode *decode,
                   int number, Error *error) {
    (void)state, (void)allotment, (void)number;
    return prompt->backend->attention->select_top(prompt->backend, &prompt->cache, decode, NULL, error);
}

const Method STREAMING_METHOD = {
    .name = "streaming",
    .kind = KIND_ATTENTION,
    .revision = 1,
    .params = {BUDGET_PARAMS},
    .departure = "keys keep their own positions, and are not numbered afresh within the cache",
    .attention = {.plan = make_plan, .step = step},
};
