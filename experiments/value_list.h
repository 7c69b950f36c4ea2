// The values that one parameter takes in a grid or a sweep.
#pragma once

#include "engine/base/arena.h"
#include "engine/base/param.h"

enum { MOST_LISTED = 4096 };

typedef struct {
    int count;
    const char **values; // canonical and distinct, in the order given
} ValueList;

// Reads values and ranges between commas: "32,64", "1..8", "0%..100%:25%" or "1K..64K:x2". Free text, such as that of
// --tensors, may hold commas of its own and is always one value.
Status value_list_parse(const Param *param, const char *text, Arena *arena, ValueList *list, Error *error);
