#include "db/filter.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/base/param.h"

// Longer spellings come first.
static const struct {
    const char *spelling;
    Relation relation;
} RELATIONS[] = {{"==", IS_EQUAL}, {"!=", IS_UNEQUAL}, {"<=", IS_AT_MOST}, {">=", IS_AT_LEAST},
                 {"=", IS_EQUAL},  {"<", IS_BELOW},    {">", IS_ABOVE},    {"~", IS_CONTAINING}};

Status filter_parse(const char *text, Filter *filter, Error *error) {
    const size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789_-");
    const char *rest = text + length + strspn(text + length, " ");
    int place = 0;
    while (place < COUNT_OF(RELATIONS) &&
           strncmp(rest, RELATIONS[place].spelling, strlen(RELATIONS[place].spelling)) != 0)
        place++;
    if (length == 0 || length >= NAME_SIZE || place == COUNT_OF(RELATIONS))
        return FAIL(error, STATUS_BAD_INPUT, "a filter reads like bits=64 or 'recall>0.9', not '%s'", text);
    rest += strlen(RELATIONS[place].spelling);
    *filter = (Filter){.relation = RELATIONS[place].relation, .value = rest + strspn(rest, " ")};
    snprintf(filter->name, NAME_SIZE, "%.*s", (int)length, text);
    if (param_number(filter->value, &filter->number)) return STATUS_OK;
    filter->number = NAN;
    if (filter->relation < IS_BELOW || filter->relation == IS_CONTAINING) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "the filter '%s' compares with '%s', which is not a number", text,
                filter->value);
}

bool filter_accepts(const Filter *filter, double number) {
    switch (filter->relation) {
    case IS_EQUAL: return number == filter->number;
    case IS_UNEQUAL: return islessgreater(number, filter->number);
    case IS_BELOW: return number < filter->number;
    case IS_AT_MOST: return number <= filter->number;
    case IS_ABOVE: return number > filter->number;
    case IS_AT_LEAST: return number >= filter->number;
    default: return false;
    }
}
