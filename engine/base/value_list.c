#include "engine/base/value_list.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/spelling.h"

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

static bool read_number(const char *typed, double *number) {
    char plain[NUMBER_TEXT_SIZE];
    return param_number(typed, number) || (spelling_of_number(typed, plain) && param_number(plain, number));
}

// `text` is FIRST..LAST, then perhaps :STEP or :xFACTOR.
static Status add_range(const Param *param, char *text, Arena *arena, ValueList *list, Error *error) {
    char *last_text = strstr(text, "..") + 2, *step_text = strchr(last_text, ':'), first_text[PARAM_TEXT_SIZE];
    last_text[-2] = '\0';
    if (step_text) {
        *step_text = '\0';
        step_text = spelling_trim(step_text + 1);
    }
    TRY(param_parse(param, text, first_text, error));
    const bool multiplies = step_text && (*step_text == 'x' || *step_text == 'X'),
               is_share = strchr(first_text, '%') != NULL;
    double first = 0, last = 0, step = is_share ? 0.01 : 1;
    if (!param_number(first_text, &first) || !read_number(last_text, &last) || last < first || (is_share && last > 1) ||
        (step_text && !read_number(step_text + multiplies, &step)) || step <= multiplies || (multiplies && first <= 0))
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

// Cuts the next item off a list. A path keeps its commas where that names a file.
static char *next_item(const Param *param, char **rest) {
    char *item = *rest;
    for (size_t length = item && param->type == PARAM_PATH ? strlen(item) : 0; length > 0; length--) {
        const char end = item[length];
        if (end && end != ',') continue;
        item[length] = '\0';
        if (access(item, F_OK) == 0) {
            *rest = end ? item + length + 1 : NULL;
            return item;
        }
        item[length] = end;
    }
    return strsep(rest, param->type == PARAM_TEXT ? "" : ",");
}

Status value_list_parse(const Param *param, const char *text, Arena *arena, ValueList *list, Error *error) {
    char *rest = arena_copy_text(arena, text);
    *list = (ValueList){.values = ARENA_NEW(arena, const char *, MOST_LISTED)};
    TRY(arena_check(arena, error));
    for (char *item; (item = next_item(param, &rest));) {
        if (param->type == PARAM_PATH && list->count && access(item, F_OK) != 0) item = spelling_trim(item);
        const bool is_range = param->type < PARAM_CHOICE && strstr(item, "..");
        TRY(is_range ? add_range(param, item, arena, list, error) : add_value(param, item, arena, list, error));
    }
    return STATUS_OK;
}

static int compare_counts(const void *a, const void *b) {
    const long first = strtol(*(const char *const *)a, NULL, 10), second = strtol(*(const char *const *)b, NULL, 10);
    return (first > second) - (first < second);
}

Status value_parse(const Param *param, const char *text, char canonical[PARAM_TEXT_SIZE], Error *error) {
    if (!param->is_set || !(strchr(text, ',') || strstr(text, ".."))) return param_parse(param, text, canonical, error);
    SCOPED_ARENA(arena);
    ValueList list;
    TRY(value_list_parse(param, text, &arena, &list, error));
    qsort((void *)list.values, (size_t)list.count, sizeof *list.values, compare_counts);
    for (int i = 0, used = 0; i < list.count; i++) {
        if (param_word_index(param->words, list.values[i]) >= 0)
            return FAIL(error, STATUS_BAD_INPUT, "--%s takes '%s' only on its own", param->name, list.values[i]);
        used += snprintf(canonical + used, (size_t)(PARAM_TEXT_SIZE - used), "%s%s", i ? "," : "", list.values[i]);
        if (used >= PARAM_TEXT_SIZE) return FAIL(error, STATUS_BAD_INPUT, "--%s lists too many values", param->name);
    }
    return STATUS_OK;
}

bool value_set_has(const char *set, int count) {
    for (char *end = NULL; set; set = end + 1) {
        const long member = strtol(set, &end, 10);
        if (end == set || member == count) return true;
        if (!*end) return false;
    }
    return true;
}

// As in "1%..8%:2", where the step is 200%.
static bool step_passes_the_end(const char *item, Error *warning) {
    const char *dots = strstr(item, ".."), *colon = strchr(item, ':');
    if (!dots || !colon || colon < dots) return false;
    char first_text[NUMBER_TEXT_SIZE], last_text[NUMBER_TEXT_SIZE];
    snprintf(first_text, sizeof first_text, "%.*s", (int)(dots - item), item);
    snprintf(last_text, sizeof last_text, "%.*s", (int)(colon - dots - 2), dots + 2);
    double first = 0, last = 0, step = 0;
    if (!read_number(first_text, &first) || !read_number(last_text, &last) || !read_number(colon + 1, &step))
        return false;
    if (last <= first || first + step <= last * (1 + 1e-9)) return false;
    error_describe(warning, "%s is the one value %s, since its step is added; to multiply, write %.*sx%s", item,
                   first_text, (int)(colon + 1 - item), item, colon + 1);
    return true;
}

// As in "1,2,4%" or "4,8,16K": bare numbers that rise towards one with a unit.
static bool unit_is_shared(char *const *items, int count, Error *warning) {
    char *unit = NULL, likelier[256] = "";
    const double last = strtod(items[count - 1], &unit);
    unit += strspn(unit, " ");
    if (count < 2 || strlen(unit) != 1 || !strchr("%kKmM", *unit)) return false;
    bool is_changed = false;
    for (int i = 0; i < count - 1; i++) {
        char *end = NULL;
        const double number = strtod(items[i], &end);
        if (end == items[i] || *end || number > last) return false;
        is_changed |= number != 0;
        snprintf(likelier + strlen(likelier), sizeof likelier - strlen(likelier), "%s%s,", items[i], unit);
    }
    error_describe(warning, "the %s belongs to the last value alone; for all of them, write %s%s", unit, likelier,
                   items[count - 1]);
    return is_changed;
}

// As in "16,384" or "10,000". Two powers of two, as in "64,512", are what they seem.
static bool comma_parts_thousands(const Param *param, const char *left, const char *right, Error *warning) {
    static const char DIGITS[] = "0123456789";
    const size_t length = strlen(left);
    if (length < 1 || length > 3 || strspn(left, DIGITS) != length || strlen(right) != 3 || strspn(right, DIGITS) != 3)
        return false;
    const long thousands = strtol(left, NULL, 10), units = strtol(right, NULL, 10), joined = 1000 * thousands + units;
    const bool is_round = joined % 1024 == 0 && (units & (units - 1)) != 0;
    if (!thousands || (double)joined > param->high || !(*right == '0' || is_round)) return false;
    error_describe(warning, "%s,%s is the two values %ld and %ld; for one number, write %ld", left, right, thousands,
                   units, joined);
    return true;
}

bool value_list_is_doubtful(const Param *param, const char *text, Error *warning) {
    enum { MOST_CHECKED = 64 };
    if (param->type >= PARAM_CHOICE) return false;
    char copy[PARAM_TEXT_SIZE], *rest = copy, *items[MOST_CHECKED];
    int count = 0;
    snprintf(copy, sizeof copy, "%s", text);
    do items[count++] = spelling_trim(strsep(&rest, ","));
    while (rest && count < MOST_CHECKED);
    for (int i = 0; i < count; i++)
        if (step_passes_the_end(items[i], warning) ||
            (i > 0 && comma_parts_thousands(param, items[i - 1], items[i], warning)))
            return true;
    return unit_is_shared(items, count, warning);
}
