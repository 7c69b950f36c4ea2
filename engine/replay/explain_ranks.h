// The part of an explanation that ranks its key: by exact score, by the method's and by reconstruction error.
#pragma once

#include "engine/replay/prepared.h"

// Which key of the first request is explained, and for which head and step.
typedef struct {
    int step, list, key;
} KeyPlace;

Status explain_ranks(const Prepared *prepared, const KeyPlace *place, Values *values, Error *error);
