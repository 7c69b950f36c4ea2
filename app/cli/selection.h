// Which stored runs a command's operands mean.
#pragma once

#include "app/cli/command.h"
#include "db/run_list.h"
#include "views/figures.h"

// The runs that the operands from `first` on name: all numbers of runs, or all filters. Oldest first, and at least one.
Status select_ids(const Arguments *arguments, int first, Store *store, Arena *arena, RunIds *ids, Error *error);

// The same, loaded. With no operands, all runs but those behind Explore's charts.
Status select_runs(const Arguments *arguments, int first, Store *store, RunList *runs, Error *error);

// Those of them that have the figure. With no operands, the latest run that has it and the runs that belong with that.
Status select_for_figure(const Arguments *arguments, int first, Store *store, const Figure *figure,
                         const FigureAxes *axes, RunList *runs, Error *error);
