// One piece of work for a workbench, as a value that can be queued and remembered.
#pragma once

#include "db/run_list.h"
#include "experiments/workbench.h"

// The fact "origin" of the runs that Explore stores: the one that the form shows, and those behind its charts.
#define ORIGIN_MAIN "explore"
#define ORIGIN_DETAIL "explore-detail"

typedef enum {
    TASK_PREVIEW, // untimed and not stored: the quickest way to numbers
    TASK_SCORE,   // untimed
    TASK_RUN,
    TASK_DIVE,      // explains one head; not stored
    TASK_RECOMMEND, // its result is the confirmed choice, if any, and its runs are the frontier or a model's
    TASK_STUDY,     // a ready-made experiment, which gives runs alone
} TaskKind;

typedef struct {
    TaskKind kind;
    Settings settings;  // resolved; for the last two kinds, only the source and what is to be fixed
    const char *origin; // a constant, stored as the fact "origin"; may be NULL
    char grid[24]; // the needle grid that a TASK_SCORE is a cell of, or that a TASK_RUN was shown with; may be empty
    int head;      // of a dive; -1 for the one that loses most
    int token;     // of a dive into a model, from 1
    char subject[128]; // what a recommendation requires, or the experiment's name
    uint64_t inputs;   // point_hash_inputs of the settings when it was planned, so that a changed file is a new task
} Task;

// Equal for tasks that ask for the same.
uint64_t task_key(const Task *task);

// A recommendation's result also has the value "dense_bytes" and, if some layers miss the requirement, the fact
// "failing_layers". The caller frees `runs` whatever the status.
Status task_perform(const Task *task, Workbench *workbench, const Progress *progress, Result *result, RunList *runs,
                    Error *error);
