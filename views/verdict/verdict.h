// What a set of runs comes to: the cheapest setting that meets a requirement, what it costs and gains, and what was not
// measured. It speaks of the newest recommendation among the runs, or else of the newest run and those that compare
// with it. Runs that judged a whole model go before all others.
#pragma once

#include "engine/base/text_list.h"
#include "views/chart.h"
#include "views/verdict/contenders.h"

typedef enum { SUBJECT_MODEL, SUBJECT_REPLAY, SUBJECT_INDEXER, SUBJECT_SPEED, SUBJECT_NONE } VerdictSubject;

enum { MOST_BOUNDS = 8, MOST_FINDINGS = 8 };

// The mean of a metric must lie within these ends, or else outside them.
typedef struct {
    const char *name;
    double low, high;
    bool is_excluded;
} MetricLimit;

typedef struct {
    const char *text; // as it was typed, such as "kl<=0.02"
    int count;
    MetricLimit bounds[MOST_BOUNDS];
} Requirement;

// A zeroed one is empty. It borrows the runs and the requirement's texts.
typedef struct {
    VerdictSubject subject;
    Requirement requirement;
    Contenders contenders;
    Runs searched; // a recommendation's runs on the tokens of its search, which the verdict does not rest on
    Runs chosen;   // the setting that meets the requirement, or else the best that does not; empty if all are dense
    Runs dense;    // on the same prompts; may be empty
    Runs timed;    // the whole model under the chosen setting, at any length
    const Result *speed; // of those, the nearest to the prompts' length; may be NULL
    bool meets, prefers_dense;

    const char *headline;
    int finding_count;
    struct {
        const char *label, *text;
    } findings[MOST_FINDINGS];
    TextList unmeasured;
    Arena arena;
} Verdict;

#define SCOPED_VERDICT(name) SCOPED(verdict_free) Verdict name = {0}

// That of the newest recommendation among the runs, or else the usual one for their kind. NULL if they take none.
const char *verdict_usual_requirement(Runs runs);

Status verdict_make(Runs runs, const Requirement *requirement, Verdict *verdict, Error *error);
void verdict_free(Verdict *verdict);

// wording.c: fills in the headline, the findings and what was not measured.
Status verdict_put_in_words(Verdict *verdict, Error *error);

// charts.c

// Quality against cost for every contender, with the requirement and the verdict marked.
Status chart_tradeoff(const Verdict *verdict, Chart *chart, Error *error);

// The budget of each layer, for a model's run whose layers differ in it.
Status chart_layer_budgets(const Result *run, Chart *chart, Error *error);
