// Runs that are held together in memory.
#pragma once

#include "db/store.h"

// A zeroed one is empty.
typedef struct {
    int count, capacity;
    Result **items;
} RunList;

#define SCOPED_RUN_LIST(name) SCOPED(run_list_free) RunList name = {0}

// Adds a copy.
Status run_list_add(RunList *list, const Result *result, Error *error);

// Takes over one of another list's results, which stays where it is in memory. That list then holds NULL for it.
Status run_list_move(RunList *list, RunList *from, int place, Error *error);

// Adds stored runs.
Status run_list_load(RunList *list, Store *store, RunIds runs, Error *error);

// Replaces what the list holds with stored runs, without their series.
Status run_list_reload_values(RunList *list, Store *store, RunIds runs, Error *error);

// The needle grid that the run is a cell of, or that Explore showed beside it. NULL if there is none.
const char *run_grid(const Result *run);

// Adds the cells of that grid, oldest first; the run alone if it has none.
Status run_list_load_grid(RunList *list, Store *store, const Result *run, Error *error);

void run_list_free(RunList *list);
