#include "app/tui/memo.h"

enum { MOST_OUTCOMES = 800 }; // about 30 MB, and over twice what one screen can ask for

void memo_add(Memo *memo, TaskOutcome *outcome) {
    outcome->next = memo->first;
    memo->first = outcome;
    for (int count = 1; outcome->next; count++, outcome = outcome->next)
        if (count == MOST_OUTCOMES) {
            memo_clear(&(Memo){outcome->next});
            outcome->next = NULL;
            break;
        }
}

const TaskOutcome *memo_find(Memo *memo, uint64_t key) {
    for (TaskOutcome **link = &memo->first; *link; link = &(*link)->next) {
        TaskOutcome *found = *link;
        if (found->key != key) continue;
        *link = found->next;
        found->next = memo->first;
        memo->first = found;
        return found;
    }
    return NULL;
}

const Result *memo_result(Memo *memo, uint64_t key) {
    const TaskOutcome *outcome = memo_find(memo, key);
    return outcome && outcome->status == STATUS_OK ? &outcome->result : NULL;
}

void memo_clear(Memo *memo) {
    while (memo->first) {
        TaskOutcome *outcome = memo->first;
        memo->first = outcome->next;
        task_outcome_free(outcome);
    }
}
