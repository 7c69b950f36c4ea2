// One piece of work for a workbench, as a value that can be queued and remembered.
#pragma once

#include "experiments/workbench.h"

// The fact "origin" of the runs that Explore stores: the one that the form shows, and those behind its charts.
#define ORIGIN_MAIN "explore"
#define ORIGIN_DETAIL "explore-detail"

typedef enum {
    TASK_GLANCE, // untimed and not stored: the quickest way to numbers
    TASK_SCORE,  // untimed
    TASK_RUN,
    TASK_DIVE, // explains one head; not stored
} TaskKind;

typedef struct {
    TaskKind kind;
    Settings settings;  // resolved
    const char *origin; // a constant, stored as the fact "origin"; may be NULL
    char grid[24];      // the fact that the cells of a needle grid share; empty for none
    int head;           // of a dive; -1 for the one that loses most
} Task;

// Equal for tasks that ask for the same.
uint64_t task_key(const Task *task);

Status task_perform(const Task *task, Workbench *workbench, const Progress *progress, Result *result, Error *error);
