// What a set of runs holds and where its runs differ. It is gathered one run at a time, so that a long list need not be
// in memory. This is the one place that decides whether runs are alike: see FactRole.
#pragma once

#include "engine/base/fact.h"
#include "engine/base/result.h"
#include "engine/replay/catalog.h"
#include "views/names.h"

// A parameter or a fact.
typedef struct {
    const char *name;
    bool is_param;
    int holders;    // runs that have it
    int last_run;   // that was counted among them
    uint64_t first; // a hash of the first one's value
    bool differs;
} SummaryField;

// {0} is empty, and borrows its names from the runs.
typedef struct {
    bool copies_names; // so that the runs may be freed
    int run_count, field_count;
    SummaryField fields[MOST_NAMES];
    bool reports[MOST_NAMES]; // for each row of METRICS
    bool devices_differ;      // among runs with the same --backend
    ParamList params;
    void *versions; // a tree of the first value of each fact that follows some parameters, by those parameters
    Arena arena;
} RunSummary;

#define SCOPED_RUN_SUMMARY(name) SCOPED(run_summary_free) RunSummary name = {0}

void run_summary_add(RunSummary *summary, const Result *run);
void run_summary_free(RunSummary *summary);

// All that sets some of the runs apart, with "method" first: parameters that differ, optional ones that only some have,
// and facts that separate.
Names run_summary_varying(const RunSummary *summary);

// Every parameter and fact, and every metric and timing in reading order.
Names run_summary_fields(const RunSummary *summary);
Names run_summary_reported(const RunSummary *summary);

// Equal for runs that should agree on a fact of this role, such as runs of one workload on "input_hash".
uint64_t run_version_key(const Result *run, FactRole role, const ParamList *params);
