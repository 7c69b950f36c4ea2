// Results on standard output, for people or as JSON.
#pragma once

#include "app/cli/command.h"
#include "views/runs.h"

// Runs that a command has gathered. {0} is empty.
typedef struct {
    int count, capacity;
    Result **items;
} RunList;

#define SCOPED_RUN_LIST(name) SCOPED(run_list_free) RunList name = {0}

// Adds a copy.
Status run_list_add(RunList *list, const Result *result, Error *error);
void run_list_free(RunList *list);

static inline Runs run_list_view(const RunList *list) {
    return (Runs){.count = list->count, .items = (const Result *const *)list->items};
}

// A line of a label and a text, which may be the user's.
void print_field(const char *label, const char *format, ...) __attribute__((format(printf, 2, 3)));

// One run in full, or one object under --json.
void print_run(const Arguments *arguments, const Result *result);

// A table, or an array under --json.
Status print_runs(const Arguments *arguments, Runs runs, Error *error);

// Draws a figure of views/figures.h with its default axes, from those of the runs that have it.
Status print_figure(const char *name, Runs runs, Error *error);
