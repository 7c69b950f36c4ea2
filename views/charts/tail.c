// Each head's estimate of the mass that it leaves unread, against the true one.
#include "views/charts/building.h"

static Status add_heads(Chart *chart, const Result *run, const char *name, double *largest, Error *error) {
    const Series *series = result_series(run, TAIL_SERIES);
    Trace *trace = NULL;
    TRY(chart_add_trace(chart, name, TRACE_DOTS, series->count, &trace, error));
    for (int i = 0; i < series->count; i++) {
        trace->points[trace->count++] = (Point){.x = series->x[i], .y = series->y[i], .run = run->id};
        *largest = fmax(*largest, series->x[i]);
    }
    trace_sort(trace);
    return STATUS_OK;
}

Status chart_tail(Runs runs, Chart *chart, Error *error) {
    const SeriesKind *kind = series_kind_find(TAIL_SERIES);
    const Result **items = ARENA_NEW(&chart->arena, const Result *, runs.count);
    TRY(arena_check(&chart->arena, error));
    Runs shown = {.items = items};
    for (int i = 0; i < runs.count; i++)
        if (result_series(runs.items[i], TAIL_SERIES)) items[shown.count++] = runs.items[i];
    if (!shown.count) return FAIL(error, STATUS_BAD_INPUT, "no run estimates a tail, as --method binarypc-tail does");

    double largest = 0;
    for (int i = 0; i < shown.count; i++)
        TRY(add_heads(chart, items[i], shown.count > 1 ? run_label_among(shown, i).text : "heads", &largest, error));
    Trace *exact = NULL;
    TRY(chart_add_trace(chart, "exact", TRACE_DASHED, 2, &exact, error));
    exact->colour = TRACE_GREY;
    exact->points[exact->count++] = (Point){.x = 0, .y = 0};
    exact->points[exact->count++] = (Point){.x = largest, .y = largest};
    chart->x = (Axis){.name = "tail_mass", .label = kind->x_label, .unit = UNIT_FRACTION};
    chart->y = (Axis){.name = "tail_estimate", .label = kind->y_label, .unit = UNIT_FRACTION};
    chart->note = "A dot is one head of one layer, as the mean over its steps.";
    return chart_finish(chart, kind->title, shown, false, error);
}
