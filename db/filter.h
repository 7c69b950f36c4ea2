// A condition on a run, such as "bits=64" or "recall>0.9".
#pragma once

#include "engine/base/result.h"

typedef enum { IS_EQUAL, IS_UNEQUAL, IS_BELOW, IS_AT_MOST, IS_ABOVE, IS_AT_LEAST, IS_CONTAINING } Relation;

typedef struct {
    char name[NAME_SIZE];
    Relation relation;
    const char *value; // points into the text
    double number;     // NaN if the value is none
} Filter;

Status filter_parse(const char *text, Filter *filter, Error *error);

// Whether a number meets a filter of numbers. NaN meets none.
bool filter_accepts(const Filter *filter, double number);
