// What SnapKV and its kin share: the prompt's last queries vote, the best keys and the last ones stay, and the rest are
// dropped for good. Keys that come later are attended on top of the budget.
#pragma once

#include "engine/methods/method.h"

// Its arrays are in host memory.
typedef struct {
    int window;   // the prompt's last keys, which stay without a vote
    int open;     // the keys before those
    float *votes; // [sequences, group, open]: each head's softmax, summed over the voting queries
    float *merit; // [sequences, open], zero until the method fills it from the votes
} Ballot;

Status eviction_describe(const Prompt *largest, Needs *needs, Error *error);

// An index stage, by --vote-window.
Status ballot_count(const Prompt *prompt, Arena *arena, Ballot **ballot, Error *error);

// SnapKV's index stage: a key's merit is the mean over its group of the largest vote among its seven neighbours.
Status snapkv_index(const Prompt *prompt, Arena *arena, void **index, Error *error);

// A plan stage that keeps `budget` of the prompt's keys.
Status eviction_plan(const Prompt *prompt, const Ballot *ballot, int budget, Arena *arena, Allotment *allotment,
                     Error *error);
Status eviction_step(const Prompt *prompt, const void *index, const Allotment *allotment, const Decode *decode,
                     int number, Error *error);

#define VOTE_WINDOW_PARAM(initial)                                                                                     \
    {                                                                                                                  \
        "vote-window", PARAM_COUNT, STAGE_INDEX, initial, 1, 1024, NULL, "4|8|16|32|64", "queries",                    \
            "the prompt's last queries, which vote, and its last keys, which stay"                                     \
    }
