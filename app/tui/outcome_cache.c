#include "app/tui/outcome_cache.h"

enum { MOST_OUTCOMES = 800 }; // about 30 MB, and over twice what one screen can ask for

void outcome_cache_add(OutcomeCache *outcomes, TaskOutcome *outcome) {
    outcome->next = outcomes->first;
    outcomes->first = outcome;
    for (int count = 1; outcome->next; count++, outcome = outcome->next)
        if (count == MOST_OUTCOMES) {
            outcome_cache_clear(&(OutcomeCache){outcome->next});
            outcome->next = NULL;
            break;
        }
}

const TaskOutcome *outcome_cache_find(OutcomeCache *outcomes, uint64_t key) {
    for (TaskOutcome **link = &outcomes->first; *link; link = &(*link)->next) {
        TaskOutcome *found = *link;
        if (found->key != key) continue;
        *link = found->next;
        found->next = outcomes->first;
        outcomes->first = found;
        return found;
    }
    return NULL;
}

const Result *outcome_cache_result(OutcomeCache *outcomes, uint64_t key) {
    const TaskOutcome *outcome = outcome_cache_find(outcomes, key);
    return outcome && outcome->status == STATUS_OK ? &outcome->result : NULL;
}

void outcome_cache_clear(OutcomeCache *outcomes) {
    while (outcomes->first) {
        TaskOutcome *outcome = outcomes->first;
        outcomes->first = outcome->next;
        task_outcome_free(outcome);
    }
}
