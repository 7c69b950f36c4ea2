// Every number and series that a run can report is declared once, as a row. Tables, charts and filters walk the rows.
#pragma once

typedef enum { UNIT_FRACTION, UNIT_NUMBER, UNIT_COUNT, UNIT_BYTES, UNIT_MICROSECONDS, UNIT_RATIO } Unit;

// How the layers' values become the run's. A series is averaged point by point, joined end to end or the first's.
typedef enum { FOLD_MEAN, FOLD_SUM, FOLD_LEAST, FOLD_MOST, FOLD_FIRST, FOLD_JOIN } Fold;

typedef struct {
    const char *name;  // as in JSON and filters, such as "mass_exact"; NULL ends a table
    const char *label; // for people, at most 16 characters
    Unit unit;
    int better; // 1 if higher is better, -1 if lower is, 0 if neither
    const char *help;
    Fold fold;
} Metric;

typedef struct {
    const char *name;
    const char *title;
    const char *x_label, *y_label;
    const char *group_label; // NULL unless the series has a third coordinate
    Fold fold;
} SeriesKind;

// A timing with a larger `spread` is not to be trusted, so the engine does not cache it.
#define NOISY_SPREAD 0.5

// Metrics and timings, in the order in which people read them.
extern const Metric METRICS[];
extern const SeriesKind SERIES_KINDS[];

// NULL for a name that this version does not know, which a stored run may still hold.
const Metric *metric_find(const char *name);
const SeriesKind *series_kind_find(const char *name);
