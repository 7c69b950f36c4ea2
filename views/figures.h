// The figures that stored runs can be exported as, by name.
#pragma once

#include "views/charts/charts.h"

// Which other runs belong in a figure of one run.
typedef enum {
    RELATED_NONE,
    RELATED_GRID,   // those of the same needle grid
    RELATED_FAMILY, // those that differ only in seeds and in what the figure's axes and lines show
    RELATED_SWEEP,  // those of the same sweep or evaluation
} RelatedRuns;

// Names of parameters, metrics or series. Each is NULL unless the figure takes it.
typedef struct {
    const char *x, *y, *by, *value, *over;
} FigureAxes;

typedef struct {
    const char *name;   // NULL ends the table
    const char *needs;  // the axes that must be given, as in "x|y"; may be NULL
    const char *allows; // those that may be
    RelatedRuns related;
    const char *help;
    bool (*shows)(const Result *run, const FigureAxes *axes);
    Status (*build)(Runs runs, const FigureAxes *axes, Chart *chart, Error *error);
} Figure;

extern const Figure FIGURES[];

// NULL if there is no such figure.
const Figure *figure_find(const char *name);
