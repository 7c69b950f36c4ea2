#include "experiments/value_list.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static Status add_value(const Param *param, const char *text, Arena *arena, ValueList *list, Error *error) {
    char canonical[PARAM_TEXT_SIZE];
    TRY(param_parse(param, text, canonical, error));
    for (int i = 0; i < list->count; i++)
        if (strcmp(list->values[i], canonical) == 0) return STATUS_OK;
    if (list->count == MOST_LISTED)
        return FAIL(error, STATUS_BAD_INPUT, "--%s lists over %d values", param->name, MOST_LISTED);
    list->values[list->count++] = arena_copy_text(arena, canonical);
    return arena_check(arena, error);
}

// `text` is FIRST..LAST, then perhaps :STEP or :xFACTOR.
static Status add_range(const Param *param, char *text, Arena *arena, ValueList *list, Error *error) {
    char *last_text = strstr(text, "..") + 2, *step_text = strchr(last_text, ':'), first_text[PARAM_TEXT_SIZE];
    last_text[-2] = '\0';
    if (step_text) *step_text++ = '\0';
    TRY(param_parse(param, text, first_text, error));
    const bool multiplies = step_text && *step_text == 'x', is_share = strchr(first_text, '%') != NULL;
    double first = 0, last = 0, step = is_share ? 0.01 : 1;
    if (!param_number(first_text, &first) || !param_number(last_text, &last) || last < first ||
        (is_share && last > 1) || (step_text && !param_number(step_text + multiplies, &step)) || step <= multiplies ||
        (multiplies && first <= 0))
        return FAIL(error, STATUS_BAD_INPUT, "--%s takes a rising range such as 1..8, 10..50:20 or 16..256:x2",
                    param->name);
    const double steps = floor((multiplies ? log(last / first) / log(step) : (last - first) / step) + 1e-9);
    if (steps >= MOST_LISTED)
        return FAIL(error, STATUS_BAD_INPUT, "--%s lists over %d values; give the range a step, such as :x2",
                    param->name, MOST_LISTED);
    for (int i = 0; i <= steps; i++) {
        const double value = multiplies ? first * pow(step, i) : first + step * i;
        char spelled[400];
        if (is_share)
            snprintf(spelled, sizeof spelled, "%.7f%%", value * 100);
        else
            snprintf(spelled, sizeof spelled, param->type == PARAM_REAL ? "%.12g" : "%.0f", value);
        TRY(add_value(param, spelled, arena, list, error));
    }
    return STATUS_OK;
}

Status value_list_parse(const Param *param, const char *text, Arena *arena, ValueList *list, Error *error) {
    char *rest = arena_copy_text(arena, text);
    *list = (ValueList){.values = ARENA_NEW(arena, const char *, MOST_LISTED)};
    TRY(arena_check(arena, error));
    for (char *item; (item = strsep(&rest, param->type == PARAM_TEXT ? "" : ","));) {
        const bool is_range = param->type < PARAM_CHOICE && strstr(item, "..");
        TRY(is_range ? add_range(param, item, arena, list, error) : add_value(param, item, arena, list, error));
    }
    return STATUS_OK;
}
