// SnapKV: the prompt's last queries vote with their softmax, once, on which of its keys stay.
#include "engine/methods/eviction/eviction.h"
#include "engine/methods/registry.h"

static const Param PARAMS[] = {VOTE_WINDOW_PARAM("32"), {0}};

static Status make_plan(const Prompt *prompt, const void *index, Arena *arena, Plan *plan, Error *error) {
    return eviction_plan(prompt, index, plan->budget, arena, plan, error);
}

const Method SNAPKV_METHOD = {
    .name = "snapkv",
    .kind = KIND_ATTENTION,
    .revision = 1,
    .params = {BUDGET_PARAMS, PARAMS},
    .untuned = true,
    .departure = "the query heads of a KV head share one set of keys",
    .attention = {.index = snapkv_index, .plan = make_plan, .step = eviction_step},
};
