// The outcomes of recent tasks, so that going back to a setting, or sweeping through it, runs nothing twice.
#pragma once

#include "experiments/worker.h"

// {0} is empty. The most recently used outcome comes first.
typedef struct {
    TaskOutcome *first;
} Memo;

// Takes over the outcome, and forgets the least recently used one if there are too many.
void memo_add(Memo *memo, TaskOutcome *outcome);

// NULL if it has none. It lasts until the next memo_add or memo_clear.
const TaskOutcome *memo_find(Memo *memo, uint64_t key);

// The same, but only the result of a task that succeeded.
const Result *memo_result(Memo *memo, uint64_t key);

void memo_clear(Memo *memo);
