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

// A declared name is respelled. Refuses a comparison that is surely a slip, such as "mass>=90".
Status filter_parse(const char *text, Filter *filter, Error *error);

enum { MOST_FILTERS = 32 };

typedef struct {
    int count;
    const char *items[MOST_FILTERS];
} FilterTexts;

// Splits a line into its filters, in the arena. One starts wherever a name and a relation follow a space or a comma, so
// "bits=32, 64 mass > 0.9" is two. Double quotes hold a value together.
Status filter_split(const char *line, Arena *arena, FilterTexts *filters, Error *error);

// A typed number as a filter reads it. False if the text is none.
bool filter_number(const char *text, double *number);

// Whether a number meets a filter of numbers. NaN meets none.
bool filter_accepts(const Filter *filter, double number);
