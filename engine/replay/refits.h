// Makes the refits that come due during a replay's steps. A refit changes the index, so such a replay uses an index of
// its own and leaves the cached one alone.
#pragma once

#include "engine/replay/prepared.h"

typedef struct {
    Prepared prepared; // to take the steps with
    int *fitted;       // [cohorts]: the keys at each one's last fit
} Refits;

Status refits_start(const Prepared *prepared, Arena *arena, Refits *refits, Error *error);

// Makes the refits that are due before a step. The caller takes every step, in order.
Status refits_catch_up(const Refits *refits, int step, Error *error);

// A step's share of the time that refits take, or NaN if the method makes none.
Status refits_time(const Prepared *prepared, double *microseconds, Error *error);
