// Charts and the table of runs that timed a whole model's decoding.
#pragma once

#include "views/chart.h"
#include "views/table.h"

bool run_times_model(const Result *run);

// Tokens per second against the parameter `x`, with the lines of dense attention and of no attention from the same
// runs. If `x` is NULL it is the length, or the batch where that alone varies.
Status chart_throughput(Runs runs, const char *x, Chart *chart, Error *error);

// For each run two bars, the method's and dense attention's: a token's time, split into attention and the rest.
Status chart_token_time(Runs runs, Chart *chart, Error *error);

// A row for each run, with its shape.
Status table_of_throughput(Runs runs, Table *table, Error *error);

// A bar of tokens per second for one timed run, for its dense attention and for no attention.
Status chart_token_rate(const Result *run, Chart *chart, Error *error);
