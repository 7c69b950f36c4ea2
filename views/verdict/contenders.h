// The settings that can be compared with one another, because they ran on the same prompts or workloads.
#pragma once

#include "views/interval.h"
#include "views/runs.h"

// One setting, with its newest run on each of those prompts.
typedef struct {
    int count;
    Runs *items;
} Contenders;

// Whether two runs have the same method with the same parameters, seeds apart.
bool runs_share_setting(const Result *a, const Result *b);

// Takes the prompts that the anchor's setting ran on among `runs`, and then every setting that ran on all of those.
Status contenders_find(Runs runs, const Result *anchor, Arena *arena, Contenders *contenders, Error *error);

// Over the runs that have the metric.
Interval runs_mean(Runs runs, const char *name);

// Those of the runs that pass a test, in the arena. None if it has no room.
Runs runs_where(Runs runs, bool (*passes)(const Result *run, const Result *other), const Result *other, Arena *arena);
