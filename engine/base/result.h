// One finished run. It is the same live or read back from the database, and needs neither workload nor device.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "engine/base/arena.h"
#include "engine/base/settings.h"

enum { NAME_SIZE = 40, MOST_VALUES = 64, MOST_SERIES = 64 };

// Named finite numbers in order of arrival. A value that does not apply is absent, never zero.
typedef struct {
    int count;
    struct {
        char name[NAME_SIZE];
        double value;
    } items[MOST_VALUES];
    char lost[NAME_SIZE]; // the first value that could not be kept, which result_check reports; usually empty
} Values;

typedef struct {
    char name[NAME_SIZE]; // a row of SERIES_KINDS, or a metric's name followed by "_by_layer"
    int count;
    double *x, *y;
    double *group; // a third coordinate, such as the layer of a layer by head map; usually NULL
} Series;

// A zeroed one is empty. Moving by assignment is fine; use result_copy for a second owner.
typedef struct {
    int64_t id;      // 0 until it is stored
    int64_t created; // seconds since 1970
    Settings params; // every resolved parameter, with "source", "method" and "backend": all that a repeat needs
    // What the run found and did: rows of FACTS, and "chosen_NAME" for a parameter left at auto.
    Settings facts;
    Values metrics;
    Values timings; // step_us, dense_us and so on
    Values stages;  // microseconds of the step by stage, in running order
    int series_count;
    Series series[MOST_SERIES];
    Arena arena; // owns the series' points
} Result;

#define SCOPED_RESULT(name) SCOPED(result_free) Result name = {0}

// Sets or replaces a value. One that is not finite, or past MOST_VALUES, fails the run at result_check.
void values_set(Values *values, const char *name, double value);

// The same where NaN stands for a value that does not apply.
void values_set_if_known(Values *values, const char *name, double value);

// Fails if a value was lost. No such result is shown or stored.
Status result_check(const Result *result, Error *error);

// NaN if it is absent.
double values_get(const Values *values, const char *name);

// A metric, a timing or a numeric parameter, looked for in that order. NaN if there is none.
double result_number(const Result *result, const char *name);

// Adds a series of `count` zeroed points for the caller to fill.
Status result_add_series(Result *result, const char *name, int count, bool grouped, Series **series, Error *error);

// NULL if it is absent.
const Series *result_series(const Result *result, const char *name);

// Add a copy of one series to `to`, or of all the metrics and series of a result.
Status result_copy_series(Result *to, const Series *from, Error *error);
Status result_include(Result *to, const Result *from, Error *error);

// Frees what `to` held first.
Status result_copy(Result *to, const Result *from, Error *error);
void result_free(Result *result);
