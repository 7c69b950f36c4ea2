// The values that one parameter takes in a grid, a sweep or a filter.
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

// The value of one run: as param_parse, but a row that `is_set` also takes a list.
Status value_parse(const Param *param, const char *text, char canonical[PARAM_TEXT_SIZE], Error *error);

// Whether a canonical set holds the count. A word such as "all", or NULL, holds every one.
bool value_set_has(const char *set, int count);

// Some lists are valid and yet probably mean something else: "1,2,4%", "16,384" or "1%..8%:2". For those it writes what
// the text means and how to say the likelier thing, and returns true.
bool value_list_is_doubtful(const Param *param, const char *text, Error *warning);
