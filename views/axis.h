// An axis: its range, and ticks whose labels never touch. The terminal and gnuplot share both.
#pragma once

#include <math.h>
#include <stdbool.h>

#include "views/format.h"

typedef struct {
    const char *name;  // of its column in exported data
    const char *label; // without the unit
    Unit unit;
    bool log;
    bool from_zero; // a linear range takes in zero
    bool fixed;     // a linear range takes in `least` and `most`
    double least, most;
    double log_floor; // a log range goes no lower

    // Named places, such as a parameter's values or the rows of a heatmap. They serve as the ticks.
    int count;
    const char **names;
    double *places; // ascending; NULL for 0, 1, 2 and so on

    // Set by axis_fit.
    double low, high;
    double divisor;     // ticks count in this many of the unit...
    const char *symbol; // ...which reads so, as in "ms"; NULL for none
} Axis;

typedef struct {
    double low, high, lowest_positive;
} Extent;

#define EXTENT_EMPTY ((Extent){INFINITY, -INFINITY, INFINITY})

enum { MOST_TICKS = 40 };

typedef struct {
    int count;
    double places[MOST_TICKS];
    Label labels[MOST_TICKS];
} Ticks;

void extent_add(Extent *extent, double value);

// A log axis with nothing positive to show turns linear.
void axis_fit(Axis *axis, Extent data);

// Where a value lies, from 0 at the low end to 1 at the high end. Values beyond an end lie at it.
double axis_share(const Axis *axis, double value);

// For an axis of `length` characters, or if it is upright, of `length` lines.
Ticks axis_ticks(const Axis *axis, double length, bool upright);

// The label with its unit, as in "step (ms)".
Label axis_title(const Axis *axis);

// A place's name, or else the value.
Label axis_spell(const Axis *axis, double value);
