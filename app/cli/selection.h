// Which stored runs a command's operands mean.
#pragma once

#include "app/cli/command.h"
#include "db/run_list.h"
#include "views/figures.h"

// The runs that pass the filters among the operands from `first` on, newest first. There may be none. `folded` is as in
// RunQuery.
Status select_matching(const Arguments *arguments, int first, const char *folded, Store *store, Arena *arena,
                       RunIds *ids, Error *error);

// The runs that the operands from `first` on name: all numbers of runs, or all filters. Oldest first, and at least one.
// With no operands, all runs but those behind Explore's charts.
Status select_ids(const Arguments *arguments, int first, Store *store, Arena *arena, RunIds *ids, Error *error);

// The same, loaded. Refuses more than can be held in memory.
Status select_runs(const Arguments *arguments, int first, Store *store, RunList *runs, Error *error);

// As select_ids, but with no operands the runs of the evaluation that has the newest run.
Status select_evaluation(const Arguments *arguments, int first, Store *store, Arena *arena, RunIds *ids, Error *error);

// Those of them that have the figure. With no operands, the latest run that has it and the runs that belong with that.
Status select_for_figure(const Arguments *arguments, int first, Store *store, const Figure *figure,
                         const FigureAxes *axes, RunList *runs, Error *error);
