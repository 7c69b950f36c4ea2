// StreamingLLM: the first four keys and the most recent ones.
#include "engine/base/numbers.h"
#include "engine/methods/registry.h"

enum { SINK = 4 };

// Forced keys fill the budget, so the scores that the selection is given never count.
static Status make_plan(const Prompt *prompt, const void *index, Arena *arena, Plan *plan, Error *error) {
    (void)index;
    plan->decode.sink = MIN(SINK, plan->decode.budget);
    plan->decode.recent = plan->decode.budget - plan->decode.sink;
    plan->state = BACKEND_NEW(prompt->backend, arena, float, (size_t)prompt->cache.sequences * prompt->cache.capacity);
    return arena_check(arena, error);
}

static Status step(const Prompt *prompt, const void *index, const Plan *plan, const Decode *decode, int number,
                   Error *error) {
    (void)index, (void)number;
    Backend *backend = prompt->backend;
    TRY(backend->attention->select_top(backend, &prompt->cache, decode, plan->state, error));
    return backend->attention->attend_listed(backend, &prompt->cache, decode, NULL, error);
}

const Method STREAMING_METHOD = {
    .name = "streaming",
    .kind = KIND_ATTENTION,
    .revision = 1,
    .params = {BUDGET_PARAMS},
    .untuned = true,
    .departure = "keys keep their own positions, and are not numbered afresh within the cache",
    .attention = {.plan = make_plan, .step = step},
};
