#include "views/figures.h"

#include <string.h>

#include "views/model/scoreboard.h"
#include "views/model/throughput.h"

#include "engine/base/spelling.h"

static bool has(const Result *run, const char *name) {
    return run_text(run, name) || !isnan(result_number(run, name));
}

static bool shows_map(const Result *run, const FigureAxes *axes) {
    return run_text(run, axes->x) && run_text(run, axes->y) && !isnan(run_number(run, axes->value));
}

static Status build_map(Runs runs, const FigureAxes *axes, Chart *chart, Error *error) {
    return chart_map(runs, &(MapSpec){axes->x, axes->y, axes->value}, chart, error);
}

static bool shows_niah(const Result *run, const FigureAxes *axes) {
    const MapSpec spec = needle_map_spec((Runs){1, &run});
    return shows_map(run, &(FigureAxes){.x = spec.x, .y = spec.y, .value = axes->value ? axes->value : spec.value});
}

static Status build_niah(Runs runs, const FigureAxes *axes, Chart *chart, Error *error) {
    MapSpec spec = needle_map_spec(runs);
    if (axes->value) spec.value = axes->value;
    return chart_map(runs, &spec, chart, error);
}

static bool shows_series(const Result *run, const FigureAxes *axes) {
    return result_series(run, axes->y) != NULL;
}

static Status build_series(Runs runs, const FigureAxes *axes, Chart *chart, Error *error) {
    const Series *first = runs.count ? result_series(runs.items[0], axes->y) : NULL;
    if (!first || !first->group) return chart_series(runs, axes->y, chart, error);
    if (runs.count > 1)
        return FAIL(error, STATUS_BAD_INPUT, "'%s' is a map of one run, and %d match: pick one with id=NUMBER", axes->y,
                    runs.count);
    return chart_grouped_series(runs.items[0], axes->y, chart, error);
}

static bool shows_residual(const Result *run, const FigureAxes *axes) {
    (void)axes;
    return result_series(run, "residual") != NULL;
}

static Status build_residual(Runs runs, const FigureAxes *axes, Chart *chart, Error *error) {
    (void)axes;
    return chart_series(runs, "residual", chart, error);
}

static bool shows_survival(const Result *run, const FigureAxes *axes) {
    (void)axes;
    return result_series(run, "survival") || result_series(run, "survival_by_layer");
}

static Status build_survival(Runs runs, const FigureAxes *axes, Chart *chart, Error *error) {
    (void)axes;
    const bool by_heads = runs.count && result_series(runs.items[0], "survival");
    return chart_series(runs, by_heads ? "survival" : "survival_by_layer", chart, error);
}

static bool shows_tail(const Result *run, const FigureAxes *axes) {
    (void)axes;
    return result_series(run, TAIL_SERIES) != NULL;
}

static Status build_tail(Runs runs, const FigureAxes *axes, Chart *chart, Error *error) {
    (void)axes;
    return chart_tail(runs, chart, error);
}

static bool shows_latency(const Result *run, const FigureAxes *axes) {
    (void)axes;
    return has(run, "step_us");
}

static Status build_latency(Runs runs, const FigureAxes *axes, Chart *chart, Error *error) {
    (void)axes;
    return chart_latency(runs, chart, error);
}

static bool shows_curve(const Result *run, const FigureAxes *axes) {
    return has(run, axes->x) && !isnan(run_number(run, axes->y));
}

static Status build_curve(Runs runs, const FigureAxes *axes, Chart *chart, Error *error) {
    TRY(chart_curve(runs, &(CurveSpec){axes->x, axes->y, axes->by, .over = axes->over}, chart, error));
    // Against a log axis, a time that grows in proportion would look exponential on a linear one.
    chart->y.log = chart->x.log && chart->y.unit == UNIT_MICROSECONDS;
    chart_fit(chart);
    return STATUS_OK;
}

static bool shows_divergence(const Result *run, const FigureAxes *axes) {
    (void)axes;
    return run_judges_model(run);
}

static Status build_divergence(Runs runs, const FigureAxes *axes, Chart *chart, Error *error) {
    (void)axes;
    return chart_divergence(runs, chart, error);
}

static bool shows_throughput(const Result *run, const FigureAxes *axes) {
    (void)axes;
    return run_times_model(run);
}

static Status build_throughput(Runs runs, const FigureAxes *axes, Chart *chart, Error *error) {
    return chart_throughput(runs, axes->x, chart, error);
}

static Status build_token_time(Runs runs, const FigureAxes *axes, Chart *chart, Error *error) {
    (void)axes;
    return chart_token_time(runs, chart, error);
}

const Figure FIGURES[] = {
    {"niah", NULL, "value", RELATED_GRID, "a needle grid, length by depth", shows_niah, build_niah},
    {"residual", NULL, NULL, RELATED_NONE, "what the codes miss, bit by bit", shows_residual, build_residual},
    {"tail", NULL, NULL, RELATED_NONE, "the estimated against the true tail mass, by head", shows_tail, build_tail},
    {"survival", NULL, NULL, RELATED_NONE, "the share of pairs that screening lets through", shows_survival,
     build_survival},
    {"latency", NULL, NULL, RELATED_NONE, "the step by stage, beside dense", shows_latency, build_latency},
    {"kl", NULL, NULL, RELATED_SWEEP, "a model's KL from its own attention, against the budget", shows_divergence,
     build_divergence},
    {"throughput", NULL, "x", RELATED_SWEEP, "a model's tokens per second against --x, keys or batch, beside dense",
     shows_throughput, build_throughput},
    {"token", NULL, NULL, RELATED_SWEEP, "a token's time, split into attention and the rest", shows_throughput,
     build_token_time},
    {"curve", "x|y", "by|over", RELATED_FAMILY, "--y against --x, with a line for each value of --by", shows_curve,
     build_curve},
    {"map", "x|y|value", NULL, RELATED_FAMILY, "--value over the parameters --x and --y", shows_map, build_map},
    {"series", "y", NULL, RELATED_NONE, "the series that --y names, such as mass_by_head", shows_series, build_series},
    {0},
};

const Figure *figure_find(const char *name) {
    for (const Figure *figure = FIGURES; figure->name; figure++)
        if (spelling_matches(name, figure->name)) return figure;
    return NULL;
}
