// PyramidKV: SnapKV with a budget that falls over the model's layers from 2c - c/20 to c/20, where c is the budget less
// the window. If the first layer's would exceed the prompt, the slope flattens, so the mean stays at the budget.
#include <math.h>

#include "engine/base/numbers.h"
#include "engine/methods/eviction/eviction.h"
#include "engine/methods/registry.h"

static const double NARROWING = 20;

static const Param PARAMS[] = {VOTE_WINDOW_PARAM("8"), {0}};

static Status make_plan(const Prompt *prompt, const void *index, const Needs *needs, Arena *arena, Allotment *allotment,
                        Error *error) {
    (void)needs;
    const Ballot *ballot = index;
    int budget = MIN(allotment->asked, prompt->count);
    if (budget > ballot->window && prompt->model_layers > 1) {
        const double mean = budget - ballot->window, widest = fmin(2 * mean - mean / NARROWING, ballot->open);
        const double depth = (double)prompt->layer / (prompt->model_layers - 1);
        budget = ballot->window + (int)lround(widest - 2 * (widest - mean) * depth);
    }
    return eviction_plan(prompt, ballot, budget, arena, allotment, error);
}

const Method PYRAMIDKV_METHOD = {
    .name = "pyramidkv",
    .kind = KIND_ATTENTION,
    .revision = 1,
    .params = {BUDGET_PARAMS, PARAMS},
    .untuned = true,
    .departure = "the query heads of a KV head share one set of keys",
    .attention = {.describe = eviction_describe, .index = snapkv_index, .plan = make_plan, .step = eviction_step},
};
