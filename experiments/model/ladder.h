// Narrows a model's search by replays, which are far cheaper than the model's own runs. Every candidate is replayed at
// every budget, and scored by the squares of its layers' `output_error`, since KL grows with the square of a small
// change. The rungs are the settings that no cheaper one beats.
#pragma once

#include "engine/base/value_list.h"
#include "experiments/recommend.h"

typedef struct {
    int candidate, budget;    // places in their lists
    double error, cost, keys; // means over layers and prompts; infinite if the method refused the budget
    double *layer_errors, *layer_costs;
} Rung;

// The caller sets the first three, and the rest starts as zeros.
typedef struct {
    Sweep candidates; // a method's parameters each
    ValueList budgets;
    const RecommendRequest *request;
    int prompt_count, layer_count;
    int *layer_numbers;
    double dense_cost;
    Rung *trials; // [candidates, budgets]
    int count;
    const Rung **rungs; // by rising cost and falling error, all cheaper than dense attention
    Arena arena;
} Ladder;

// Captures a prompt, and replays every trial on it.
Status ladder_add_prompt(Ladder *ladder, Workbench *workbench, const Settings *prompt, Error *error);

// Chooses the rungs, after the last prompt. Trials that read more than the requirement allows are passed over.
Status ladder_finish(Ladder *ladder, Error *error);

// The rung's method with its parameters.
Status ladder_setting(const Ladder *ladder, const Rung *rung, Settings *setting, Error *error);

// The same method with a budget for each layer, at no more error than the rung's and as little cost as can be found.
// `saving` is the share of the rung's cost that this saves.
Status ladder_allot(const Ladder *ladder, const Rung *rung, Settings *setting, double *saving, Error *error);

void ladder_free(Ladder *ladder);
