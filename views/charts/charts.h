// Charts of results. Each builder fills an empty chart, and fails with STATUS_BAD_INPUT if no run has what it shows.
#pragma once

#include "views/chart.h"
#include "views/runs.h"

// The series `name` of each run that has it. Of a single run also its sibling `name`_appended.
Status chart_series(Runs runs, const char *name, Chart *chart, Error *error);

// A series with a third coordinate: mass by layer and head as a heatmap, or bounds against scores with the threshold.
Status chart_grouped_series(const Result *run, const char *name, Chart *chart, Error *error);

// A bar for each run's step, split into its stages, and one for the dense step.
Status chart_latency(Runs runs, Chart *chart, Error *error);

// Names of parameters, facts, metrics or timings.
typedef struct {
    const char *x, *y;
    const char *by;   // names between commas, whose values each get a line; may be NULL
    bool joined;      // other parameters that vary follow from x, so they part no lines
    const char *over; // parameters between commas to average over, such as "source"; may be NULL
} CurveSpec;

// Runs that differ only in seeds become one point with a 95% interval. If x is a parameter, each combination of the
// others that vary is a line of its own. Under `over`, seeds are averaged first and the interval is over its values.
Status chart_curve(Runs runs, const CurveSpec *spec, Chart *chart, Error *error);

// To a curve of the mass kept, adds what exact top-k keeps at the first line's points. Leaves any other as it is.
Status chart_add_ceiling(Chart *chart, Runs runs, Error *error);

// A tile that has no run yet, or whose run failed.
typedef struct {
    const char *x, *y;
    TileState state;
} Gap;

typedef struct {
    const char *x, *y; // parameters or facts
    const char *value; // a metric or timing
    const Gap *gaps;
    int gap_count;
} MapSpec;

// A tile is the mean of its runs.
Status chart_map(Runs runs, const MapSpec *spec, Chart *chart, Error *error);

// Length by depth, of the model's accuracy if the runs have it and else of needle retention.
MapSpec needle_map_spec(Runs runs);

// Turns a map into its difference from another. Tiles that the other lacks take its state.
Status chart_subtract(Chart *chart, const Chart *other, const char *other_name, Error *error);

// Of a result that explains one head at one step: the mass kept and lost along the context, where the chosen keys lie,
// and the mass that the best keys could hold.
Status chart_mass_strip(const Result *explanation, Chart *chart, Error *error);
Status chart_chosen_strip(const Result *explanation, Chart *chart, Error *error);
Status chart_top_mass(const Result *explanation, Chart *chart, Error *error);

#define TAIL_SERIES "tail_by_head"

// The estimated against the true tail mass, with a dot for each head of the runs that estimate one.
Status chart_tail(Runs runs, Chart *chart, Error *error);
