// Where the needles of gen:needle lie, and which of them the queries ask for.
#pragma once

#include "engine/workloads/workload.h"

#define NEEDLE_TASK_WORDS "single|multikey|multivalue|multiquery|passkey|aggregate"

typedef struct {
    int count, length;
    int asked;    // the first so many are asked for; the rest are near-duplicate distractors
    bool related; // the asked ones answer one question, and so share a direction
    bool rare;    // whatever --rarity says
    int prompt, first_start;
} NeedleTask;

// Refuses needles that do not fit the prompt.
Status needle_task_plan(const Settings *settings, int prompt, NeedleTask *task, Error *error);

// The first needle lies at --depth. The others follow at even distances, and wrap around.
Span needle_task_span(const NeedleTask *task, int needle);
