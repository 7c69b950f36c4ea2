// Searches for the cheapest setting that meets a requirement on every workload.
//
// Each combination of the listed parameters is a candidate, and its budgets are tried from the smallest up until one
// meets the requirement. No budget is passed over, since a metric may rise with the budget, fall, or do both. The
// cheapest is then confirmed on queries that the search never saw: a file's later half, or a generator's next seed. If
// it fails there, it goes on to its next sufficient budget and the cheapest is chosen again.
#pragma once

#include "db/filter.h"
#include "db/run_list.h"
#include "engine/base/value_list.h"
#include "experiments/sweep.h"

enum { MOST_REQUIREMENTS = 8 };

typedef struct {
    Sources sources;
    Settings lists; // as for sweep_combine
    Filter requirements[MOST_REQUIREMENTS];
    int requirement_count;
    const char *required; // their text
    const char *cost;     // "bytes_read" or "step_us"
    const Progress *progress;
    void (*tell)(void *progress_context, const char *doing); // for the phases of a long search; may be NULL
} RecommendRequest;

// Adds the conditions of a text such as "mass>=0.9,cosine>0.95", which may be NULL. They point into the arena.
Status recommend_require(RecommendRequest *request, const char *text, Arena *arena, Error *error);

// What this search shares with a model's: the budgets to try, and the lists of candidates unless a plan is given.
Status recommend_read_budgets(const RecommendRequest *request, Arena *arena, ValueList *budgets, Error *error);
Status recommend_usual_candidates(const RecommendRequest *request, const char *fits, Settings *lists, Error *error);

// A step's time counts with its share of refitting the index.
double recommend_cost(const RecommendRequest *request, const Result *run);

// Loads a stored run, or makes it. One that `confirms` holds the requirement as its fact "require", which is how a
// report finds the verdict; a stored run without it is stored again. `labels` may be NULL.
Status recommend_run(Workbench *workbench, const RecommendRequest *request, const Settings *settings,
                     const Settings *labels, bool confirms, Result *result, Error *error);

// A zeroed one is empty.
typedef struct {
    RunList frontier;     // each candidate that met the requirement, at its smallest budget, on the first workload
    RunList confirmation; // the choice on the unseen queries of each workload; empty if nothing qualifies
    // Of one layer's step, as means over layers and workloads: of the choice with its failing layers kept dense, which
    // is what is advised; of the choice in every layer; and of dense attention.
    double cost, sparse_cost, dense_cost;
    int rejected; // settings that passed the search and failed the confirmation
    // Those that miss the requirement in some confirming run, although the mean over layers meets it, and that dense
    // attention would mend. Ascending.
    int *failing_layers, failing_count;
    Settings advice; // the choice with those layers dense, resolved; empty if nothing qualifies
    Arena arena;
} Recommendation;

#define SCOPED_RECOMMENDATION(name) SCOPED(recommendation_free) Recommendation name = {0}

Status recommend(Workbench *workbench, const RecommendRequest *request, Recommendation *found, Error *error);

// Spells the failing layers, as in "3, 8"; empty if there are none.
void recommendation_spell_layers(const Recommendation *found, char text[PARAM_TEXT_SIZE]);
void recommendation_free(Recommendation *found);
