#include "db/filter.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "db/field_name.h"
#include "engine/base/metric.h"
#include "engine/base/numbers.h"
#include "engine/replay/catalog.h"

// Longer spellings come first.
static const struct {
    const char *spelling;
    Relation relation;
} RELATIONS[] = {{"==", IS_EQUAL}, {"!=", IS_UNEQUAL}, {"<=", IS_AT_MOST}, {">=", IS_AT_LEAST},
                 {"=", IS_EQUAL},  {"<", IS_BELOW},    {">", IS_ABOVE},    {"~", IS_CONTAINING}};

static const char NAME_LETTERS[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";

// Reads a name and a relation, and points the value at what follows. False if the text does not start so.
static bool read_start(const char *text, Filter *filter) {
    text += strspn(text, " ");
    const size_t length = strspn(text, NAME_LETTERS);
    const char *rest = text + length + strspn(text + length, " ");
    for (int i = 0; i < COUNT_OF(RELATIONS) && length > 0 && length < NAME_SIZE; i++) {
        const size_t size = strlen(RELATIONS[i].spelling);
        if (strncmp(rest, RELATIONS[i].spelling, size) != 0) continue;
        *filter = (Filter){.relation = RELATIONS[i].relation, .value = rest + size + strspn(rest + size, " ")};
        snprintf(filter->name, NAME_SIZE, "%.*s", (int)length, text);
        return true;
    }
    return false;
}

bool filter_number(const char *text, double *number) {
    char plain[NUMBER_TEXT_SIZE];
    return param_number(text, number) || (spelling_of_number(text, plain) && param_number(plain, number));
}

// Whether every value of this name lies between 0 and 1.
static bool names_share(const char *name) {
    const ParamList params = catalog_all();
    const Param *param = catalog_find(&params, name);
    const Metric *metric = metric_find(name);
    if (metric) return metric->unit == UNIT_FRACTION && strcmp(name, "spread") != 0;
    return param && param->type == PARAM_SHARE;
}

Status filter_parse(const char *text, Filter *filter, Error *error) {
    if (!read_start(text, filter))
        return FAIL(error, STATUS_BAD_INPUT, "a filter reads like bits=64 or 'recall>0.9', not '%s'", text);
    const char *declared = field_name_declared(&(Suggestion){filter->name});
    if (declared) snprintf(filter->name, NAME_SIZE, "%s", declared);
    if (!filter_number(filter->value, &filter->number)) filter->number = NAN;
    if (filter->relation == IS_CONTAINING) return STATUS_OK;
    if (!*filter->value) return FAIL(error, STATUS_BAD_INPUT, "the filter '%s' has no value", text);
    if (filter->number >= 2 && names_share(filter->name))
        return FAIL(error, STATUS_BAD_INPUT, "%s runs from 0 to 1, so '%s' cannot be meant; did you mean %g%%, or %g?",
                    filter->name, text, filter->number, filter->number / 100);
    if (!isnan(filter->number) || filter->relation < IS_BELOW) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "the filter '%s' compares with '%s', which is not a number", text,
                filter->value);
}

Status filter_split(const char *line, Arena *arena, FilterTexts *filters, Error *error) {
    char *out = ARENA_NEW(arena, char, strlen(line) + 1);
    TRY(arena_check(arena, error));
    *filters = (FilterTexts){0};
    for (line += strspn(line, " ,"); *line; out++) {
        if (filters->count == MOST_FILTERS)
            return FAIL(error, STATUS_BAD_INPUT, "that is over %d filters", MOST_FILTERS);
        filters->items[filters->count++] = out;
        for (bool is_quoted = false; *line; line++) {
            const char *next = line + strspn(line, " ,");
            if (!is_quoted && next > line && (!*next || read_start(next, &(Filter){0}))) break;
            if (*line == '"')
                is_quoted = !is_quoted;
            else
                *out++ = *line;
        }
        line += strspn(line, " ,");
    }
    return STATUS_OK;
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
