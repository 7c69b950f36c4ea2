// What a step read for one request.
#pragma once

#include "engine/ops/plan.h"

typedef struct {
    double keys;  // distinct KV rows, as the mean over the KV heads
    double bytes; // all of them, the index's included
} Reads;

// `lists` is the request's host [plan_lists, length], each up to its first -1, or NULL if the method attends to all the
// `visible` keys. `seen` is a bitmap of all keys, and is clear before and after.
Reads count_reads(const Plan *plan, const int32_t *lists, int length, int visible, uint32_t *seen);
