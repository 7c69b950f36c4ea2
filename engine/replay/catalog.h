// All parameter rows in one place: the sources', those common to a kind of workload, the methods' and the timer's.
// These functions keep no state, so any thread may call them.
#pragma once

#include "engine/base/param.h"
#include "engine/base/settings.h"
#include "engine/workloads/workload.h"

enum { MOST_PARAMS = 128 };

typedef struct {
    int count;
    const Param *rows[MOST_PARAMS];
} ParamList;

// One row for each name that any run takes, for flags and help. Where two owners share a name, the first one's.
ParamList catalog_all(void);

// The rows that apply to the settings' source and method, by stage, with "source" first. The row of "method" offers
// the methods of this kind.
ParamList catalog_for(const Settings *settings, Kind kind);

// The rows that apply to a model under any of its methods, but for those in a list such as "batch|weights".
ParamList catalog_of_model(const char *left_out);

// NULL if the list has no such row.
const Param *catalog_find(const ParamList *list, const char *name);

// Checks and respells each given value that applies, adds the defaults of the rest, and drops what does not apply.
// A plan file is read, and gives way to its parameters. A name that no run takes is bad input.
Status catalog_resolve(const Settings *given, Kind kind, Settings *resolved, Error *error);

// Whether a parameter of this name had a part in resolved settings.
bool catalog_applied(const Settings *resolved, const char *name);

// Whether the row is the method or one of its parameters, as against the workload's and the timer's.
bool catalog_is_of_method(const Param *row);
Settings catalog_without_method(const Settings *settings);

// Which kind of workload a method runs on. False if there is no such method.
bool catalog_method_kind(const char *method, Kind *kind);
