// Runs that are held together in memory.
#pragma once

#include "db/store.h"

// {0} is empty.
typedef struct {
    int count, capacity;
    Result **items;
} RunList;

#define SCOPED_RUN_LIST(name) SCOPED(run_list_free) RunList name = {0}

// Adds a copy.
Status run_list_add(RunList *list, const Result *result, Error *error);

// Adds stored runs.
Status run_list_load(RunList *list, Store *store, RunIds runs, Error *error);

// Adds the runs that share this one's needle grid, oldest first; the run alone if it is in none.
Status run_list_load_grid(RunList *list, Store *store, const Result *run, Error *error);

void run_list_free(RunList *list);
