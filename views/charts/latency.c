#include <string.h>

#include "views/charts/building.h"

static Status add_layer(Chart *chart, const char *name, Point point, int most_rows, Error *error) {
    if (!(point.x > 0)) return STATUS_OK;
    Trace *layer = chart->traces;
    while (layer < chart->traces + chart->trace_count && strcmp(layer->name, name) != 0) layer++;
    if (layer == chart->traces + chart->trace_count)
        TRY(chart_add_trace(chart, name, TRACE_LINE, most_rows, &layer, error));
    if (layer->count && layer->points[layer->count - 1].y == point.y)
        layer->points[layer->count - 1].x += point.x;
    else
        layer->points[layer->count++] = point;
    return STATUS_OK;
}

// Stages are timed in a pass of their own, so their sum is near the step's time but not equal to it.
static Status add_step(Chart *chart, const Result *run, int row, int most_rows, Error *error) {
    const double step = values_get(&run->timings, "step_us");
    double staged = 0;
    for (int i = 0; i < run->stages.count; i++) staged += run->stages.items[i].value;
    if (!(staged > 0)) TRY(add_layer(chart, "step", (Point){step, row, 0, run->id}, most_rows, error));
    for (int i = 0; staged > 0 && i < run->stages.count; i++)
        TRY(add_layer(chart, run->stages.items[i].name,
                      (Point){run->stages.items[i].value * step / staged, row, 0, run->id}, most_rows, error));
    TRY(add_layer(chart, "refit", (Point){values_get(&run->timings, "refit_us"), row, 0, run->id}, most_rows, error));
    // A run stored by the first release timed its append apart from its step.
    if (settings_is(&run->facts, "append", "in step")) return STATUS_OK;
    return add_layer(chart, "append", (Point){values_get(&run->timings, "append_us"), row, 0, run->id}, most_rows,
                     error);
}

// Runs on the same data and device share one dense bar.
static Status add_dense_bars(Chart *chart, Runs runs, Error *error) {
    static const Names SAME_WORK = {5, {"input_hash", "device", "backend", "phase", "top-k"}};
    const char *name = settings_is(&runs.items[0]->facts, "kind", "indexer") ? "full scoring" : "dense";
    const int first_row = chart->y.count, first_layer = chart->trace_count;
    for (int i = 0; i < runs.count; i++) {
        const Result *run = runs.items[i];
        const double dense = values_get(&run->timings, "dense_us");
        bool shown = isnan(dense);
        for (int j = 0; j < i && !shown; j++)
            shown = runs_agree(run, runs.items[j], &SAME_WORK) && !isnan(run_number(runs.items[j], "dense_us"));
        if (shown) continue;
        TRY(add_layer(chart, name, (Point){dense, chart->y.count, 0, run->id}, 2 * runs.count, error));
        chart->y.names[chart->y.count++] = arena_print(&chart->arena, "%s, as %s", name, chart->y.names[i]);
    }
    if (chart->y.count == first_row + 1) chart->y.names[first_row] = name;
    if (chart->trace_count > first_layer) chart->traces[first_layer].colour = TRACE_GREY;
    return STATUS_OK;
}

// Beside a dense bar many times their length, the stages would be too thin to see.
static void break_long_bars(Chart *chart, int runs) {
    double longest[2] = {0, 0};
    for (int row = 0; row < chart->y.count; row++)
        longest[row >= runs] = fmax(longest[row >= runs], chart_bar_length(chart, row, chart->trace_count));
    if (longest[1] <= 5 * longest[0]) return;
    chart->longest_bar = 1.5 * longest[0];
    chart->note = "Stages are timed in a separate pass and scaled to the whole step. A broken bar is not to scale.";
}

Status chart_latency(Runs runs, Chart *chart, Error *error) {
    const Result **items = ARENA_NEW(&chart->arena, const Result *, runs.count);
    chart->kind = CHART_BARS;
    chart->x = (Axis){.name = "microseconds", .label = "time per step", .unit = UNIT_MICROSECONDS, .from_zero = true};
    chart->y = (Axis){.name = "bar", .names = ARENA_NEW(&chart->arena, const char *, 2 * runs.count)};
    chart->note = "Stages are timed in a separate pass and scaled to the whole step.";
    TRY(arena_check(&chart->arena, error));
    Runs timed = {.items = items};
    for (int i = 0; i < runs.count; i++)
        if (values_get(&runs.items[i]->timings, "step_us") > 0) items[timed.count++] = runs.items[i];
    if (!timed.count) return FAIL(error, STATUS_BAD_INPUT, "no run was timed");
    if (timed.count > MOST_TRACES)
        return FAIL(error, STATUS_BAD_INPUT, "a chart holds the bars of at most %d runs, not %d: choose fewer",
                    MOST_TRACES, timed.count);
    for (int i = 0; i < timed.count; i++) {
        chart->y.names[chart->y.count++] = arena_copy_text(&chart->arena, run_label_among(timed, i).text);
        TRY(add_step(chart, items[i], i, 2 * timed.count, error));
    }
    TRY(arena_check(&chart->arena, error));
    TRY(add_dense_bars(chart, timed, error));
    break_long_bars(chart, timed.count);
    return chart_finish(chart, "Latency per step", timed, true, error);
}
