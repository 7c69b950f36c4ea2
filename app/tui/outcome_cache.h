// The outcomes of recent tasks, so that going back to a setting, or sweeping through it, runs nothing twice.
#pragma once

#include "experiments/worker.h"

// A zeroed one is empty. The most recently used outcome comes first.
typedef struct {
    TaskOutcome *first;
} OutcomeCache;

// Takes over the outcome, and forgets the least recently used one if there are too many.
void outcome_cache_add(OutcomeCache *outcomes, TaskOutcome *outcome);

// NULL if it has none. It lasts until the next change to the cache.
const TaskOutcome *outcome_cache_find(OutcomeCache *outcomes, uint64_t key);

// The same, but only the result of a task that succeeded.
const Result *outcome_cache_result(OutcomeCache *outcomes, uint64_t key);

void outcome_cache_clear(OutcomeCache *outcomes);
