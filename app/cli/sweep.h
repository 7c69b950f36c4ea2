// What the commands that run a sweep share.
#pragma once

#include "app/cli/print.h"
#include "experiments/sweep.h"

// Refuses a parameter that was typed but applies to no run.
Status sweep_check_applied(const Arguments *arguments, const Sweep *sweep, Error *error);

// Says how large the sweep is, then runs it under a progress bar. `runs` holds what finished even if some failed.
Status sweep_perform(Workbench *workbench, const Sweep *sweep, const char *origin, Arena *arena, RunIds *runs,
                     Error *error);

// --shard, --slurm, --sbatch, --db and --json.
extern const Flag SWEEP_FLAGS[];

// Checks the typed parameters, and then does as those flags say. `command` is the runs' origin, and what Slurm's tasks
// run. `runs->ids` stays NULL unless the runs were made here.
Status sweep_perform_or_submit(const char *command, const Arguments *arguments, Workbench *workbench, Sweep *plan,
                               Arena *arena, RunIds *runs, Error *error);

// Submits the command as a Slurm job array of `tasks` shards, and their merge into the store as a job after them.
Status slurm_submit(const char *command, const Arguments *arguments, const Store *store, int tasks, Error *error);
