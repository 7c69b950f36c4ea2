// Builds a method's index and budgets for a replay, through the in-place operations, and takes its steps. Each stage is
// cached.
#pragma once

#include "engine/ops/reads.h"
#include "engine/replay/layer.h"

typedef struct {
    PlanMemory memory; // without budgets and workspace
    double index_us;
    bool diagnosed;
    Result diagnosis;
} CachedIndex;

typedef struct {
    const LayerRun *run;
    const Replay *replay;
    CacheEntry *replay_entry, *index_entry;
    CachedIndex *built;
    Plan plan;
    PlanMemory memory;
    double *plan_us; // in the cache
    bool reused;     // the index came from the cache
} Prepared;

// Makes a plan of the method for the replay. The settings must outlive it.
Status replay_plan(const Replay *replay, const Method *method, const Settings *settings, Plan *plan, Error *error);

// Allocates and builds every request's index, says how long that took, and then appends the keys of all the steps.
Status build_index(const Replay *replay, const Plan *plan, const KvCache *cache, Arena *arena, PlanMemory *memory,
                   double *microseconds, Error *error);

// The same for the budgets, in a memory that has its index.
Status build_budgets(const Replay *replay, const Plan *plan, const KvCache *cache, Arena *arena, PlanMemory *memory,
                     double *microseconds, Error *error);

// Finds or makes the method's index and budgets.
Status prepare_method(const LayerRun *run, CacheEntry *replay_entry, const Method *method, Prepared *prepared,
                      Error *error);

// A cohort as the method sees it.
Prompt prepared_prompt(const Prepared *prepared, const Cohort *cohort);

// The largest budget that the cohort's requests asked for; 0 if the method has none.
int prepared_asked(const Prepared *prepared, const Cohort *cohort);

// What one step wrote, on the host.
typedef struct {
    int lists, width; // over the whole batch, and the longest budget
    int32_t *indices; // [lists, width], numbered as the workload does it; NULL if the method attends to every key
    float *output, *log_sums;
    float *tail_log_sums; // with the estimated tail, which `log_sums` leave out; NULL if the method has none
    int32_t *slow_lists;  // NULL unless the step has a slow path
    uint32_t *seen;       // a clear bitmap of all keys, for count_common and its like
    Step placed;          // its arrays on the back end
} Outcome;

// The caller checks the arena.
Outcome outcome_allocate(const Prepared *prepared, Arena *arena);
Status take_step(const Prepared *prepared, int step, const Outcome *outcome, Error *error);

// The mean over the requests of the keys, and the sum of the bytes. `outcome` may be NULL if it has no indices.
Reads count_step_reads(const Prepared *prepared, int step, const Outcome *outcome);
