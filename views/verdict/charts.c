// The figures that only a verdict has.
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/base/param.h"
#include "engine/replay/by_layer.h"
#include "views/charts/building.h"
#include "views/verdict/verdict.h"

// The first metric that the requirement bounds on one side, and that says something about quality.
static const MetricLimit *find_limit(const Requirement *requirement) {
    for (const MetricLimit *bound = requirement->bounds; bound < requirement->bounds + requirement->count; bound++) {
        const Unit unit = metric_or_plain(bound->name).unit;
        const bool is_of_quality =
            (unit == UNIT_FRACTION || unit == UNIT_NUMBER) && strcmp(bound->name, "tokens_per_second") != 0;
        if (is_of_quality && isinf(bound->low) != isinf(bound->high)) return bound;
    }
    return NULL;
}

static Point point_of(Runs runs, const char *quality) {
    return (Point){
        .x = runs_mean(runs, "bytes_read").mean, .y = runs_mean(runs, quality).mean, .run = runs.items[0]->id};
}

// A line for each setting but for its budget. Dense attention loses nothing, and would only stretch the axes.
static Status add_lines(const Contenders *contenders, const char *quality, Chart *chart, Error *error) {
    SCOPED_ARENA(arena);
    const Result **leaders = ARENA_NEW(&arena, const Result *, contenders->count);
    Point *points = ARENA_NEW(&arena, Point, contenders->count);
    TRY(arena_check(&arena, error));
    Runs shown = {.items = leaders};
    for (const Runs *each = contenders->items; each < contenders->items + contenders->count; each++) {
        points[shown.count] = point_of(*each, quality);
        const bool has_both = !isnan(points[shown.count].x + points[shown.count].y);
        if (has_both && !settings_is(&each->items[0]->params, "method", "dense"))
            leaders[shown.count++] = each->items[0];
    }
    const Names varying = runs_varying(shown);
    Names parting = {1, {"method"}};
    for (int i = 0; i < varying.count; i++)
        if (param_word_index("budget|timing|cache", varying.items[i]) < 0 && !name_is_seed(varying.items[i]))
            names_add(&parting, varying.items[i]);
    for (int first = 0; first < shown.count; first++) {
        if (isnan(points[first].x)) continue;
        Trace *trace = NULL;
        TRY(chart_add_trace(chart, run_label_telling(shown, leaders[first], &parting).text, TRACE_POINTS, shown.count,
                            &trace, error));
        for (int i = first; i < shown.count; i++) {
            if (!runs_agree(leaders[first], leaders[i], &parting)) continue;
            trace->points[trace->count++] = points[i];
            points[i].x = NAN;
        }
        trace_sort(trace);
    }
    return STATUS_OK;
}

static Status add_limit(const MetricLimit *limit, const char *text, Chart *chart, Error *error) {
    Extent costs = EXTENT_EMPTY;
    for (const Trace *trace = chart->traces; trace < chart->traces + chart->trace_count; trace++)
        for (int i = 0; i < trace->count; i++) extent_add(&costs, trace->points[i].x);
    chart->x.log = costs.high >= 8 * costs.low;
    Trace *line = NULL;
    TRY(chart_add_trace(chart, label_of("required: %.80s", text).text, TRACE_DASHED, 2, &line, error));
    line->colour = TRACE_GREY;
    const double level = isinf(limit->low) ? limit->high : limit->low;
    line->points[line->count++] = (Point){.x = costs.low, .y = level};
    line->points[line->count++] = (Point){.x = costs.high, .y = level};
    return STATUS_OK;
}

// A run on the tokens of the search. A replay's search ends in runs on other queries, so there it is the first.
static const Result *find_search_run(const Verdict *verdict) {
    const Runs runs = verdict->searched;
    if (verdict->subject == SUBJECT_MODEL) return runs.items[runs.count - 1];
    int place = 0;
    while (place < runs.count - 1 && settings_is(&runs.items[place]->params, "method", "dense")) place++;
    return runs.items[place];
}

// A recommendation's lines are those of its search, and its verdict is a point of its own, on other tokens.
Status chart_tradeoff(const Verdict *verdict, Chart *chart, Error *error) {
    const MetricLimit *limit = find_limit(&verdict->requirement);
    Contenders contenders = verdict->contenders;
    Runs searched = verdict->searched;
    if (limit && searched.count) {
        TRY(contenders_find(searched, find_search_run(verdict), &chart->arena, &contenders, error));
    }
    const int sparse_count = contenders.count - (!searched.count && verdict->dense.count);
    if (!limit || !verdict->chosen.count || sparse_count < 2)
        return FAIL(error, STATUS_BAD_INPUT, "no run has another to compare with");
    TRY(add_lines(&contenders, limit->name, chart, error));
    const Point chosen = point_of(verdict->chosen, limit->name);
    if (searched.count) {
        Trace *confirmed = NULL;
        TRY(chart_add_trace(chart, "the verdict, on unseen tokens", TRACE_POINTS, 1, &confirmed, error));
        confirmed->points[confirmed->count++] = chosen;
    }
    chart->x = metric_axis(&chart->arena, "bytes_read");
    chart->x.label = "bytes that a layer reads in a step";
    chart->y = metric_axis(&chart->arena, limit->name);
    chart->y.log = strncmp(limit->name, "kl", 2) == 0;
    chart->mark = chosen.x;
    chart->mark_name = verdict->meets ? "the verdict" : "the closest";
    chart->note = isinf(limit->low) ? "Left is cheaper, and lower is better. Settings below the dashed line qualify."
                                    : "Left is cheaper, and higher is better. Settings above the dashed line qualify.";
    TRY(add_limit(limit, verdict->requirement.text, chart, error));
    TRY(chart_finish(chart, "Quality against cost", verdict->chosen, false, error));
    chart->subject =
        arena_print(&chart->arena, "%s%s", format_setting(run_text(verdict->chosen.items[0], "source")).text,
                    chart->generated ? " (generated data)" : "");
    return arena_check(&chart->arena, error);
}

Status chart_layer_budgets(const Result *run, Chart *chart, Error *error) {
    int layers = (int)fmax(result_number(run, "sparse_layers"), 0);
    const char *budget = run_text(run, "budget");
    if (!layers || !budget || !run_text(run, "by-layer"))
        return FAIL(error, STATUS_BAD_INPUT, "no run has budgets by layer");
    for (int layer = -1; (layer = by_layer_next(&run->params, layer)) >= 0;) layers = MAX(layers, layer + 1);
    const int64_t keys = settings_int(&run->facts, "keys", 0);
    Trace *trace = NULL;
    TRY(chart_add_trace(chart, "budget", TRACE_SPIKES, layers, &trace, error));
    for (int layer = 0; layer < layers; layer++) {
        Settings own;
        TRY(by_layer_settings(&run->params, layer, &own, error));
        const char *amount = settings_get(&own, "budget");
        const double read = (double)(amount ? MIN(param_amount_up(amount, keys), keys) : keys);
        trace->points[trace->count++] = (Point){.x = layer, .y = 100 * read / (double)keys, .run = run->id};
    }
    chart->x = (Axis){.name = "layer", .label = "layer", .unit = UNIT_COUNT};
    chart->y = (Axis){.name = "percent", .label = "budget (% of the keys)", .unit = UNIT_NUMBER, .from_zero = true};
    return chart_finish(chart, "The budget of each layer", (Runs){1, &run}, false, error);
}
