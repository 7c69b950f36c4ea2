#include "engine/base/rank.h"

#include <stdlib.h>

#include "engine/base/numbers.h"

static int compare_ranks(const void *a, const void *b) {
    const Rank left = *(const Rank *)a, right = *(const Rank *)b;
    return (left < right) - (left > right);
}

void ranks_sort(Rank *ranks, int count) {
    qsort(ranks, (size_t)count, sizeof *ranks, compare_ranks);
}

// Leaves the pivot between the better and the worse ranks and returns its place. The loop has no branch to mispredict.
static int partition(Rank *ranks, int first, int end, int pivot_place) {
    const Rank pivot = ranks[pivot_place];
    ranks[pivot_place] = ranks[end - 1];
    int better = first;
    for (int i = first; i < end - 1; i++) {
        const Rank rank = ranks[i];
        ranks[i] = ranks[better];
        ranks[better] = rank;
        better += rank > pivot;
    }
    ranks[end - 1] = ranks[better];
    ranks[better] = pivot;
    return better;
}

void ranks_keep_best(Rank *ranks, int count, int keep) {
    const int last_kept = MIN(keep, count) - 1;
    uint32_t chance = 1;
    for (int first = 0, end = count; last_kept >= first && last_kept < end;) {
        chance = chance * 1664525 + 1013904223;
        const int place = partition(ranks, first, end, first + (int)((uint64_t)chance * (uint32_t)(end - first) >> 32));
        if (place <= last_kept)
            first = place + 1;
        else
            end = place;
    }
}

static int compare_keys(const void *a, const void *b) {
    const uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;
    return (left > right) - (left < right);
}

int keys_sort(int32_t *keys, int count) {
    qsort(keys, (size_t)count, sizeof *keys, compare_keys);
    while (count > 0 && keys[count - 1] < 0) count--;
    return count;
}
