// What the chart builders share.
#pragma once

#include "views/charts/charts.h"

// Sets the title, the subject and the runs behind the chart, and fits its axes.
Status chart_finish(Chart *chart, const char *title, Runs runs, bool timed, Error *error);

// For a metric or timing. Shares keep to the scale from 0 to 1, unless lower is better and they may be tiny.
Axis metric_axis(Arena *arena, const char *name);

// Names the axis's places after the distinct `values` of a parameter, in ascending order. If `spaced` and all are
// numbers they lie at those numbers, on a log scale if they spread like one; otherwise at 0, 1, 2 and so on.
Status parameter_axis(Arena *arena, const char *name, const char *const *values, int count, bool spaced, Axis *axis,
                      Error *error);

// The index of a value among such an axis's names, or -1.
int parameter_index(const Axis *axis, const char *value);

// With its first letter in upper case.
Label capitalised(const char *text);
