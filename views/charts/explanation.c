// Charts of the series that engine/replay/explain.h describes.
#include "views/charts/building.h"

static Status find_series(const Result *explanation, const char *name, const Series **series, Error *error) {
    *series = result_series(explanation, name);
    return *series ? STATUS_OK : FAIL(error, STATUS_BAD_INPUT, "the explanation has no series '%s'", name);
}

static Status add_points(Chart *chart, const Series *series, const char *name, TraceStyle style, int colour,
                         Error *error) {
    Trace *trace = NULL;
    TRY(chart_add_trace(chart, name, style, series->count, &trace, error));
    trace->colour = colour;
    for (int i = 0; i < series->count; i++) trace->points[trace->count++] = (Point){series->x[i], series->y[i]};
    return STATUS_OK;
}

static Status finish_strip(const Result *explanation, const char *title, Chart *chart, Error *error) {
    chart->x = (Axis){.name = "position", .label = "position", .unit = UNIT_COUNT};
    chart->mark = values_get(&explanation->metrics, "key");
    chart->mark_name = values_get(&explanation->metrics, "needle") == 1 ? "the needle" : "the key";
    chart->note =
        arena_print(&chart->arena, "Layer %.0f, head %.0f, the query at %.0f. Each spike covers a stretch of keys.",
                    values_get(&explanation->metrics, "layer"), values_get(&explanation->metrics, "head"),
                    values_get(&explanation->metrics, "query"));
    return chart_finish(chart, title, (Runs){1, &explanation}, false, error);
}

Status chart_mass_strip(const Result *explanation, Chart *chart, Error *error) {
    const Series *kept = NULL, *lost = NULL;
    TRY(find_series(explanation, "strip_kept", &kept, error));
    TRY(find_series(explanation, "strip_lost", &lost, error));
    TRY(add_points(chart, kept, "kept", TRACE_SPIKES, 0, error));
    TRY(add_points(chart, lost, "kept + lost", TRACE_SPIKES, 3, error));
    for (int i = 0; i < kept->count; i++) chart->traces[1].points[i].y += kept->y[i];
    chart->y = (Axis){.name = "mass",
                      .label = "attention mass",
                      .unit = UNIT_FRACTION,
                      .log = true,
                      .from_zero = true,
                      .log_floor = 1e-4};
    return finish_strip(explanation, "Attention mass along the context", chart, error);
}

Status chart_chosen_strip(const Result *explanation, Chart *chart, Error *error) {
    const Series *chosen = NULL;
    TRY(find_series(explanation, "strip_chosen", &chosen, error));
    TRY(add_points(chart, chosen, "chosen", TRACE_SPIKES, 2, error));
    chart->y = (Axis){.name = "chosen", .label = "share of keys chosen", .unit = UNIT_FRACTION, .from_zero = true};
    return finish_strip(explanation, "Chosen keys along the context", chart, error);
}

Status chart_top_mass(const Result *explanation, Chart *chart, Error *error) {
    const Series *curve = NULL;
    TRY(find_series(explanation, "top_mass", &curve, error));
    TRY(add_points(chart, curve, "best keys", TRACE_LINE, TRACE_GREY, error));
    double budget = values_get(&explanation->metrics, "budget"), kept = values_get(&explanation->metrics, "head_mass");
    budget = budget > curve->x[curve->count - 1] ? curve->x[curve->count - 1] : budget;
    if (!isnan(budget))
        TRY(add_points(chart, &(Series){.count = 1, .x = &budget, .y = &kept}, "this method", TRACE_DOTS, 3, error));
    chart->x = (Axis){.name = "keys", .label = "keys", .unit = UNIT_COUNT, .log = true};
    chart->y = metric_axis(&chart->arena, "mass");
    return chart_finish(chart, "Mass in this head's best keys", (Runs){1, &explanation}, false, error);
}
