// What an explanation is to look at.
#pragma once

#include <stdbool.h>

typedef struct {
    int head;         // a query head of the first request, or -1 for the one that loses most
    int query;        // among the evaluated ones, from 1; 0 for the worst
    bool skips_ranks; // leaves out the key's ranks, which take many trial budgets
} Focus;
