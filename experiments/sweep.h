// Every combination of some lists of values, in an order that lets the engine reuse workloads and indexes.
#pragma once

#include "experiments/workbench.h"

enum { MOST_POINTS = 100000 };

// A zeroed one is empty.
typedef struct {
    bool includes_dense; // each of a model's prompts also gets a run of its own attention; the caller sets this
    int count;
    struct SweepPoint *points; // [MOST_POINTS]
    int first;                 // of those, after sweep_keep_shard
    uint64_t *seen, hash;      // of each point, and of all
    char *block;               // that the next point's text goes into
    int block_used;
    Settings applied;   // the names that apply to at least one point
    TextList skipped;   // files in its folders that are no workloads, each with the reason
    double layer_bytes; // the largest among its workloads
    Arena arena;
} Sweep;

#define SCOPED_SWEEP(name) SCOPED(sweep_free) Sweep name = {0}

// Turns one combination into the settings of a run, as engine_resolve does.
typedef struct {
    Status (*resolve)(void *context, const Settings *given, Settings *resolved, Error *error);
    void *context;
} Resolver;

// Adds the combinations of `lists`, whose values are as value_list_parse reads them, but for "source". Those that come
// to the same run are added once. One that does not resolve stays, to fail in its turn, unless none resolves.
Status sweep_combine(Sweep *sweep, const Settings *lists, const Resolver *resolver, Error *error);

// The same for each workload of `source`, or for each prompt if it is a model. Refuses only if none of them resolves.
Status sweep_add(Sweep *sweep, Workbench *workbench, const char *source, const Settings *lists, Error *error);

void sweep_point(const Sweep *sweep, int place, Settings *settings);

// The value of the fact "sweep". The same command gives the same one, in every shard and when it resumes.
PointId sweep_id(const Sweep *sweep);

// Keeps the `index`-th of `count` nearly equal stretches, counting from 1.
void sweep_keep_shard(Sweep *sweep, int index, int count);
void sweep_free(Sweep *sweep);

// Loads the stored run of these settings and notes its reuse under `labels`, or else runs and stores it with them.
Status sweep_reuse_or_run(Workbench *workbench, const Settings *given, const Settings *labels, const Progress *progress,
                          Result *result, bool *was_stored, Error *error);

typedef struct {
    // A point that failed has the fact "failure" and no metrics. It is stored once, and tried again by a later sweep.
    Status (*finished)(void *context, const Result *result, bool was_stored, Error *error);
    void *context;
    const Progress *progress; // may be NULL
    const Settings *labels;
} SweepObserver;

// Labels every run with the sweep's id. Goes on past points that fail, and then returns the status of the first of
// them. A model's failure ends the sweep and is not stored: its cause would mostly recur, each time after a long
// prefill.
Status sweep_run(Workbench *workbench, const Sweep *sweep, const SweepObserver *observer, Error *error);
