// The ready-made experiments. They are data: studies.json, which is built into the program, gives each a workload,
// sweeps and a figure.
#pragma once

#include "experiments/sweep.h"

// Its texts last as long as the program.
typedef struct {
    const char *name, *about, *workload;
    const char *joins; // a parameter that the user must give, and that adds to the study's list; may be NULL
    const char *figure, *x, *y, *by; // a figure of views/figures.h, and its axes or NULL
    const void *sweeps;
} Study;

// False past the last one, or for an unknown name.
bool study_at(int index, Study *study);
bool study_find(const char *name, Study *study);

// Adds the study's runs on a source. `changes` are lists that replace the study's own.
Status study_add(const Study *study, Workbench *workbench, const char *source, const Settings *changes, Sweep *sweep,
                 Error *error);
