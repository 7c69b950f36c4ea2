#include "views/charts/building.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/replay/catalog.h"

static bool shows_cost(const Chart *chart) {
    const Unit units[] = {chart->x.unit, chart->y.unit, chart->heat.unit};
    for (int i = 0; i < COUNT_OF(units); i++)
        if (units[i] == UNIT_BYTES || units[i] == UNIT_MICROSECONDS || units[i] == UNIT_RATIO) return true;
    return false;
}

Status chart_finish(Chart *chart, const char *title, Runs runs, bool timed, Error *error) {
    char subject[512];
    runs_describe(runs, timed, subject, sizeof subject);
    chart->title = arena_copy_text(&chart->arena, title);
    chart->subject = runs.count ? arena_copy_text(&chart->arena, subject) : NULL;
    chart->runs = ARENA_NEW(&chart->arena, int64_t, runs.count);
    TRY(arena_check(&chart->arena, error));
    const char *omitted = NULL;
    for (int i = 0; i < runs.count && shows_cost(chart); i++)
        if (run_text(runs.items[i], "omits")) omitted = run_text(runs.items[i], "omits");
    if (omitted) chart_warn(chart, "imported leaves out its %s", omitted);
    for (int i = 0; i < runs.count; i++) {
        if (runs.items[i]->id) chart->runs[chart->run_count++] = runs.items[i]->id;
        chart->generated |= settings_is(&runs.items[i]->facts, "data", "generated");
    }
    chart_fit(chart);
    return STATUS_OK;
}

// In a table, the values make short labels such as "step" and "vs dense" clear. An axis needs a fuller title.
static const char *axis_label(Arena *arena, const Metric *metric) {
    if (strcmp(metric->name, "speedup") == 0) return "speedup over dense";
    return arena_print(arena, "%s%s", metric->label, metric->unit == UNIT_MICROSECONDS ? " time" : "");
}

Axis metric_axis(Arena *arena, const char *name) {
    const Metric metric = metric_or_plain(name);
    return (Axis){.name = arena_copy_text(arena, name),
                  .label = axis_label(arena, &metric),
                  .unit = metric.unit,
                  .from_zero = true,
                  .fixed = metric.unit == UNIT_FRACTION && metric.better > 0,
                  .most = 1};
}

// Numbers in ascending order, then words in alphabetical order.
static int compare_values(const void *a, const void *b) {
    const char *first = *(const char *const *)a, *second = *(const char *const *)b;
    double x = INFINITY, y = INFINITY;
    if (!param_number(first, &x)) x = INFINITY;
    if (!param_number(second, &y)) y = INFINITY;
    return x != y ? (x > y) - (x < y) : strcmp(first, second);
}

// Whether the widest gap takes less of a log axis than of a linear one.
static bool spreads_like_log(const double *places, int count) {
    if (count < 3 || places[0] <= 0 || places[count - 1] < 8 * places[0]) return false;
    double gap = 0, ratio = 1;
    for (int i = 1; i < count; i++) {
        gap = fmax(gap, places[i] - places[i - 1]);
        ratio = fmax(ratio, places[i] / places[i - 1]);
    }
    return log(ratio) / log(places[count - 1] / places[0]) < gap / (places[count - 1] - places[0]);
}

// A path reads as its last part, unless that would make two of them look alike.
static bool short_names_clash(const char *const *values, int count) {
    for (int i = 0; i < count; i++)
        for (int j = 0; j < i && strchr(values[i], '/'); j++)
            if (strcmp(format_setting(values[i]).text, format_setting(values[j]).text) == 0) return true;
    return false;
}

Status parameter_axis(Arena *arena, const char *name, const char *const *values, int count, bool spaced, Axis *axis,
                      Error *error) {
    const char **names = ARENA_NEW(arena, const char *, count);
    double *places = ARENA_NEW(arena, double, count);
    TRY(arena_check(arena, error));
    for (int i = 0; i < count; i++) names[i] = values[i];
    qsort((void *)names, (size_t)count, sizeof *names, compare_values);
    int distinct = 0;
    for (int i = 0; i < count; i++)
        if (!distinct || strcmp(names[i], names[distinct - 1]) != 0) names[distinct++] = names[i];
    const bool in_full = short_names_clash(names, distinct);
    for (int i = 0; i < distinct; i++) {
        spaced = spaced && param_number(names[i], &places[i]);
        names[i] = arena_copy_text(arena, in_full ? names[i] : format_setting(names[i]).text);
    }
    const ParamList all = catalog_all();
    const Param *param = catalog_find(&all, name);
    const bool has_unit = param && param->unit && !strstr(name, param->unit);
    *axis = (Axis){.name = arena_copy_text(arena, name),
                   .label = has_unit ? arena_print(arena, "%s (%s)", name, param->unit) : arena_copy_text(arena, name),
                   .unit = UNIT_NUMBER,
                   .count = distinct,
                   .names = names,
                   .places = spaced ? places : NULL,
                   .log = spaced && spreads_like_log(places, distinct)};
    return arena_check(arena, error);
}

int parameter_index(const Axis *axis, const char *value) {
    const Label name = format_setting(value);
    for (int i = 0; i < axis->count; i++)
        if (strcmp(axis->names[i], name.text) == 0 || strcmp(axis->names[i], value) == 0) return i;
    return -1;
}

Label capitalised(const char *text) {
    Label label = label_of("%s", text);
    label.text[0] = (char)toupper((unsigned char)label.text[0]);
    return label;
}
