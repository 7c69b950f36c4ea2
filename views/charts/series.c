#include <string.h>

#include "views/charts/building.h"

// The row of SERIES_KINDS, or one made up for a metric by layer or for a name that this version does not know.
static SeriesKind describe_series(const char *name, Arena *arena) {
    const SeriesKind *kind = series_kind_find(name);
    if (kind) return *kind;
    const char *by = strstr(name, "_by_");
    if (!by) return (SeriesKind){.name = name, .title = name, .x_label = "x", .y_label = name, .group_label = NULL};
    const Label metric = label_of("%.*s", (int)(by - name), name);
    const char *label = arena_copy_text(arena, metric_or_plain(metric.text).label);
    const char *x_label = arena_copy_text(arena, by + 4);
    return (SeriesKind){.name = name,
                        .title = arena_print(arena, "%s by %s", capitalised(label ? label : "").text, by + 4),
                        .x_label = x_label,
                        .y_label = label,
                        .group_label = NULL};
}

// A series is measured in the unit of the metric that its name starts or ends with.
static Axis value_axis(const SeriesKind *kind, Arena *arena) {
    Label metric = label_of("%s", kind->name);
    for (char *end = NULL; !metric_find(metric.text) && (end = strrchr(metric.text, '_'));) *end = '\0';
    if (!metric_find(metric.text) && strchr(kind->name, '_')) metric = label_of("%s", strrchr(kind->name, '_') + 1);
    Axis axis = metric_axis(arena, metric_find(metric.text) ? metric.text : kind->name);
    if (kind->y_label && strncmp(kind->y_label, "share of", 8) == 0) axis.unit = UNIT_FRACTION;
    axis.label = arena_copy_text(arena, kind->y_label);
    return axis;
}

static Status add_series(Chart *chart, const Result *run, const Series *series, const char *name, bool dashed,
                         Error *error) {
    Trace *trace = NULL;
    const TraceStyle style = dashed                             ? TRACE_DASHED
                             : strstr(series->name, "_by_head") ? TRACE_SPIKES
                             : series->count <= 16              ? TRACE_POINTS
                                                                : TRACE_LINE;
    TRY(chart_add_trace(chart, name, style, series->count, &trace, error));
    for (int i = 0; i < series->count; i++) {
        trace->points[trace->count++] = (Point){series->x[i], series->y[i], 0, run->id};
        if (series->x[i] != round(series->x[i])) chart->x.unit = UNIT_NUMBER;
    }
    return STATUS_OK;
}

Status chart_series(Runs runs, const char *name, Chart *chart, Error *error) {
    const SeriesKind kind = describe_series(name, &chart->arena);
    const Result **items = ARENA_NEW(&chart->arena, const Result *, runs.count);
    const char *x_label = arena_copy_text(&chart->arena, kind.x_label);
    chart->x = (Axis){.name = x_label, .label = x_label, .unit = UNIT_COUNT};
    chart->y = value_axis(&kind, &chart->arena);
    TRY(arena_check(&chart->arena, error));
    Runs shown = {.items = items};
    for (int i = 0; i < runs.count; i++)
        if (result_series(runs.items[i], name)) items[shown.count++] = runs.items[i];
    if (!shown.count) return FAIL(error, STATUS_BAD_INPUT, "no run has the series '%s'", name);
    const Series *appended = shown.count == 1 ? result_series(items[0], label_of("%s_appended", name).text) : NULL;
    for (int i = 0; i < shown.count; i++)
        TRY(add_series(chart, items[i], result_series(items[i], name),
                       appended ? "prompt keys" : run_label_among(shown, i).text, false, error));
    if (appended) TRY(add_series(chart, items[0], appended, "appended keys", true, error));
    return chart_finish(chart, kind.title, shown, false, error);
}

static Status numbered_axis(Arena *arena, const char *label, const double *numbers, int count, Axis *axis,
                            Error *error) {
    SCOPED_ARENA(scratch);
    const char **values = ARENA_NEW(&scratch, const char *, count);
    for (int i = 0; values && i < count; i++) values[i] = arena_print(&scratch, "%g", numbers[i]);
    TRY(arena_check(&scratch, error));
    TRY(parameter_axis(arena, label, values, count, false, axis, error));
    axis->label = axis->name;
    return STATUS_OK;
}

// Keys above the threshold survive the screening, and those to the right of it were worth scoring.
static Status chart_bounds(const Result *run, const Series *series, const SeriesKind *kind, Chart *chart,
                           Error *error) {
    Trace *rejected = NULL, *survivors = NULL, *threshold = NULL;
    TRY(chart_add_trace(chart, "scored in full", TRACE_DOTS, series->count, &survivors, error));
    TRY(chart_add_trace(chart, "threshold", TRACE_DASHED, 2, &threshold, error));
    TRY(chart_add_trace(chart, "rejected", TRACE_DOTS, series->count, &rejected, error));
    rejected->colour = TRACE_GREY;
    Extent scores = EXTENT_EMPTY;
    for (int i = 0; i < series->count; i++) {
        Trace *trace = series->y[i] < series->group[i] ? rejected : survivors;
        trace->points[trace->count++] = (Point){series->x[i], series->y[i], 0, run->id};
        extent_add(&scores, series->x[i]);
    }
    trace_sort(rejected);
    trace_sort(survivors);
    for (int end = 0; end < 2 && series->count && isfinite(series->group[0]); end++)
        threshold->points[threshold->count++] = (Point){end ? scores.high : scores.low, series->group[0], 0, run->id};
    chart->x = (Axis){.name = kind->x_label, .label = kind->x_label, .unit = UNIT_NUMBER};
    chart->y = (Axis){.name = kind->y_label, .label = kind->y_label, .unit = UNIT_NUMBER};
    chart->note = "A sample of the keys. One whose bound is below the threshold cannot win.";
    return chart_finish(chart, kind->title, (Runs){1, &run}, false, error);
}

Status chart_grouped_series(const Result *run, const char *name, Chart *chart, Error *error) {
    const Series *series = result_series(run, name);
    if (!series || !series->group) return FAIL(error, STATUS_BAD_INPUT, "no run has the map '%s'", name);
    if (strcmp(name, TAIL_SERIES) == 0) return chart_tail((Runs){1, &run}, chart, error);
    const SeriesKind kind = describe_series(name, &chart->arena);
    if (kind.group_label && strcmp(kind.group_label, "threshold") == 0)
        return chart_bounds(run, series, &kind, chart, error);
    chart->kind = CHART_HEATMAP;
    chart->heat = value_axis(&kind, &chart->arena);
    TRY(arena_check(&chart->arena, error));
    TRY(numbered_axis(&chart->arena, kind.x_label, series->x, series->count, &chart->x, error));
    TRY(numbered_axis(&chart->arena, kind.group_label ? kind.group_label : "group", series->group, series->count,
                      &chart->y, error));
    chart->tiles = ARENA_NEW(&chart->arena, Tile, (size_t)chart->x.count * chart->y.count);
    TRY(arena_check(&chart->arena, error));
    for (int i = 0; i < series->count; i++)
        *chart_tile(chart, parameter_index(&chart->x, label_of("%g", series->x[i]).text),
                    parameter_index(&chart->y, label_of("%g", series->group[i]).text)) =
            (Tile){TILE_DONE, series->y[i], 1, run->id};
    return chart_finish(chart, kind.title, (Runs){1, &run}, false, error);
}
