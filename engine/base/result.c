#include "engine/base/result.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static int values_find(const Values *values, const char *name) {
    int place = 0;
    while (place < values->count && strcmp(values->items[place].name, name) != 0) place++;
    return place;
}

void values_set(Values *values, const char *name, double value) {
    const int place = values_find(values, name);
    if (!isfinite(value) || place == MOST_VALUES) {
        if (!*values->lost) snprintf(values->lost, NAME_SIZE, "%s", name);
        return;
    }
    if (place == values->count) snprintf(values->items[values->count++].name, NAME_SIZE, "%s", name);
    values->items[place].value = value;
}

void values_set_if_known(Values *values, const char *name, double value) {
    if (!isnan(value)) values_set(values, name, value);
}

static Status check_values(const Values *values, Error *error) {
    if (!*values->lost) return STATUS_OK;
    if (values->count == MOST_VALUES)
        return FAIL(error, STATUS_FAILED, "a run holds at most %d values of a kind, and '%s' is one more", MOST_VALUES,
                    values->lost);
    return FAIL(error, STATUS_BAD_INPUT, "'%s' came out as NaN or infinity; the inputs may overflow", values->lost);
}

Status result_check(const Result *result, Error *error) {
    TRY(check_values(&result->metrics, error));
    TRY(check_values(&result->timings, error));
    return check_values(&result->stages, error);
}

double values_get(const Values *values, const char *name) {
    const int place = values_find(values, name);
    return place < values->count ? values->items[place].value : NAN;
}

double result_number(const Result *result, const char *name) {
    double number = values_get(&result->metrics, name);
    if (isnan(number)) number = values_get(&result->timings, name);
    return isnan(number) ? settings_number(&result->params, name, NAN) : number;
}

Status result_add_series(Result *result, const char *name, int count, bool grouped, Series **series, Error *error) {
    if (result->series_count == MOST_SERIES)
        return FAIL(error, STATUS_FAILED, "a run holds at most %d series, and '%s' is one more", MOST_SERIES, name);
    double *points = ARENA_NEW(&result->arena, double, ((size_t)count * (grouped ? 3 : 2)));
    TRY(arena_check(&result->arena, error));
    *series = &result->series[result->series_count++];
    **series = (Series){.count = count, .x = points, .y = points + count};
    if (grouped) (*series)->group = (*series)->y + count;
    snprintf((*series)->name, NAME_SIZE, "%s", name);
    return STATUS_OK;
}

const Series *result_series(const Result *result, const char *name) {
    for (int i = 0; i < result->series_count; i++)
        if (strcmp(result->series[i].name, name) == 0) return &result->series[i];
    return NULL;
}

Status result_copy_series(Result *to, const Series *from, Error *error) {
    Series *copy = NULL;
    const size_t size = (size_t)from->count * sizeof(double);
    TRY(result_add_series(to, from->name, from->count, from->group != NULL, &copy, error));
    memcpy(copy->x, from->x, size);
    memcpy(copy->y, from->y, size);
    if (from->group) memcpy(copy->group, from->group, size);
    return STATUS_OK;
}

Status result_include(Result *to, const Result *from, Error *error) {
    TRY(result_check(from, error));
    for (int i = 0; i < from->metrics.count; i++)
        values_set(&to->metrics, from->metrics.items[i].name, from->metrics.items[i].value);
    for (int i = 0; i < from->series_count; i++) TRY(result_copy_series(to, &from->series[i], error));
    return STATUS_OK;
}

Status result_copy(Result *to, const Result *from, Error *error) {
    result_free(to);
    *to = *from;
    to->series_count = 0;
    to->arena = (Arena){0};
    return result_include(to, from, error);
}

void result_free(Result *result) {
    arena_free(&result->arena);
    memset(result, 0, sizeof *result);
}
