// SnapKV: the prompt's last queries vote with their softmax, once, on which of its keys stay.
#include "engine/methods/eviction/eviction.h"
#include "engine/methods/registry.h"

static const Param PARAMS[] = {VOTE_WINDOW_PARAM("32"), {0}};

static Status make_plan(const Prompt *prompt, const void *index, const Needs *needs, Arena *arena, Allotment *allotment,
                        Error *error) {
    (void)needs;
    return eviction_plan(prompt, index, allotment->asked, arena, allotment, error);
}

const Method SNAPKV_METHOD = {
    .name = "snapkv",
    .kind = KIND_ATTENTION,
    .revision = 1,
    .params = {BUDGET_PARAMS, PARAMS},
    .untuned = true,
    .departure = "the query heads of a KV head share one set of keys",
    .attention = {.describe = eviction_describe, .index = snapkv_index, .plan = make_plan, .step = eviction_step},
};
