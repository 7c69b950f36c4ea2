// Searches for the cheapest setting under which a whole model meets a requirement, as a mean over prompts.
//
// 1. The tokens are split. A text's search scores the stretch before the one that `evaluate` scores. Of other prompts,
//    a few go to the search and the rest are kept back.
// 2. Replays of the search's prompts give a ladder of settings (ladder.h), on which the model bisects.
// 3. If budgets by layer promise to save enough, the model tries those too.
// 4. The choice is confirmed on the tokens that were kept back. If it fails there, the next rung is tried.
// 5. The whole model is timed under the choice.
//
// All the model's runs are stored, so a stopped search resumes. Those of steps 4 and 5 have the fact "require".
#pragma once

#include "experiments/recommend.h"

// A zeroed one is empty.
typedef struct {
    PointId id;           // the value of its runs' fact "sweep"
    int replayed;         // settings
    RunList searched;     // the model's runs on the search's prompts
    RunList dense;        // on the tokens that were kept back, as is the next
    RunList confirmation; // of the choice; empty if nothing qualifies
    int rejected;         // settings that failed the confirmation
    Result speed;         // of the choice; its id is 0 if it was not timed
    Error why_untimed;
} ModelRecommendation;

#define SCOPED_MODEL_RECOMMENDATION(name) SCOPED(model_recommendation_free) ModelRecommendation name = {0}

// The request's one source is the model.
Status recommend_model(Workbench *workbench, const RecommendRequest *request, ModelRecommendation *found, Error *error);

// Adds the runs that a verdict rests on.
Status model_recommendation_runs(const ModelRecommendation *found, RunList *runs, Error *error);

void model_recommendation_free(ModelRecommendation *found);
