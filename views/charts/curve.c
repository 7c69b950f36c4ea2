#include <inttypes.h>
#include <string.h>

#include "engine/numbers.h"
#include "engine/param.h"
#include "views/charts/building.h"

typedef struct {
    const CurveSpec *spec;
    Runs runs;      // those that have both x and y
    double *places; // each run's x
    bool *taken;    // into a point already
    Names line;     // runs that agree on these share a line
    Names point;    // and on these, a point
    Names repeat;   // and on these, everything: only the newest counts
    int most_seeds; // behind one point
    bool x_is_parameter, timed;
} Curve;

// Student's t for a two-sided 95% interval.
static double critical_t(int freedom) {
    static const double TABLE[] = {12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228};
    return freedom <= COUNT_OF(TABLE) ? TABLE[freedom - 1] : 1.96 + 2.372 / freedom + 3.1 / freedom / freedom;
}

static bool is_superseded(const Curve *curve, int index) {
    const Result *run = curve->runs.items[index];
    for (int i = 0; i < curve->runs.count; i++)
        if (curve->runs.items[i]->id > run->id && runs_agree(run, curve->runs.items[i], &curve->repeat)) return true;
    return false;
}

static Point take_point(Curve *curve, int first) {
    Point point = {0};
    double squares = 0, spread = 0;
    int count = 0;
    for (int i = first; i < curve->runs.count; i++) {
        const Result *run = curve->runs.items[i];
        if (curve->taken[i] || !runs_agree(curve->runs.items[first], run, &curve->point)) continue;
        curve->taken[i] = true;
        if (is_superseded(curve, i)) continue;
        const double y = run_number(run, curve->spec->y), change = y - point.y;
        point.x += (curve->places[i] - point.x) / ++count;
        point.y += change / count;
        point.run = MAX(point.run, run->id);
        squares += change * (y - point.y);
        spread = run_number(run, "spread");
    }
    if (count > 1) point.error = critical_t(count - 1) * sqrt(squares / (count - 1) / count);
    if (count == 1 && strcmp(curve->spec->y, "step_us") == 0 && spread > 0) point.error = point.y * spread / 2;
    curve->most_seeds = MAX(curve->most_seeds, count);
    return point;
}

static Status add_line(Curve *curve, int first, Chart *chart, Error *error) {
    const Result *leader = curve->runs.items[first];
    const bool unordered = curve->x_is_parameter && !chart->x.places;
    Trace *trace = NULL;
    TRY(chart_add_trace(chart, run_label(leader, &curve->line).text, unordered ? TRACE_DOTS : TRACE_POINTS,
                        curve->runs.count, &trace, error));
    for (int i = first; i < curve->runs.count; i++)
        if (!curve->taken[i] && runs_agree(leader, curve->runs.items[i], &curve->line))
            trace->points[trace->count++] = take_point(curve, i);
    trace_sort(trace);
    return STATUS_OK;
}

// Where some runs give x as a share and others as a count, the shares become counts of each run's keys.
static Status place_by_parameter(Curve *curve, Chart *chart, Arena *scratch, Error *error) {
    const int count = curve->runs.count;
    const char **values = ARENA_NEW(scratch, const char *, count);
    TRY(arena_check(scratch, error));
    bool has_count = false;
    for (int i = 0; i < count; i++) {
        values[i] = run_text(curve->runs.items[i], curve->spec->x);
        has_count |= strspn(values[i], "0123456789") == strlen(values[i]);
    }
    for (int i = 0; i < count && has_count; i++) {
        const double keys = run_number(curve->runs.items[i], "keys");
        if (strchr(values[i], '%') && keys > 0)
            values[i] = arena_print(scratch, "%" PRId64, param_amount_up(values[i], (int64_t)keys));
    }
    TRY(arena_check(scratch, error));
    TRY(parameter_axis(&chart->arena, curve->spec->x, values, count, true, &chart->x, error));
    for (int i = 0; i < count; i++) {
        const int index = parameter_index(&chart->x, values[i]);
        curve->places[i] = chart->x.places ? chart->x.places[index] : index;
    }
    return STATUS_OK;
}

static void place_by_metric(Curve *curve, Chart *chart) {
    Extent extent = EXTENT_EMPTY;
    for (int i = 0; i < curve->runs.count; i++) {
        curve->places[i] = run_number(curve->runs.items[i], curve->spec->x);
        extent_add(&extent, curve->places[i]);
    }
    chart->x = metric_axis(&chart->arena, curve->spec->x);
    chart->x.log = extent.low > 0 && extent.high >= 20 * extent.low;
}

static void choose_groups(Curve *curve) {
    const CurveSpec *spec = curve->spec;
    curve->repeat = runs_varying(curve->runs);
    if (!curve->timed) { // how a run was timed has no bearing on its metrics
        names_remove(&curve->repeat, "timing");
        names_remove(&curve->repeat, "cache");
    }
    if (spec->by) names_add(&curve->repeat, spec->by);
    if (curve->x_is_parameter) names_add(&curve->repeat, spec->x);
    for (int i = 0; i < curve->repeat.count; i++) {
        const char *name = curve->repeat.items[i];
        const bool is_x = strcmp(name, spec->x) == 0, is_by = spec->by && strcmp(name, spec->by) == 0;
        if (name_is_seed(name) && !is_x && !is_by) continue;
        names_add(&curve->point, name);
        if (is_by || (curve->x_is_parameter && !spec->joined ? !is_x : strcmp(name, "method") == 0))
            names_add(&curve->line, name);
    }
}

// A name such as "retained" is both. The metric then stands in if some run left the parameter at a word.
static bool names_parameter(Runs runs, const char *name) {
    for (int i = 0; i < runs.count && metric_find(name); i++)
        if (isnan(settings_number(&runs.items[i]->params, name, NAN))) return false;
    return true;
}

Status chart_curve(Runs runs, const CurveSpec *spec, Chart *chart, Error *error) {
    SCOPED_ARENA(scratch);
    const Result **items = ARENA_NEW(&scratch, const Result *, runs.count);
    Curve curve = {.spec = spec,
                   .runs.items = items,
                   .places = ARENA_NEW(&scratch, double, runs.count),
                   .taken = ARENA_NEW(&scratch, bool, runs.count),
                   .x_is_parameter = names_parameter(runs, spec->x)};
    TRY(arena_check(&scratch, error));
    for (int i = 0; i < runs.count; i++) {
        const Result *run = runs.items[i];
        const bool has_x = curve.x_is_parameter ? run_text(run, spec->x) != NULL : !isnan(run_number(run, spec->x));
        if (has_x && !isnan(run_number(run, spec->y))) items[curve.runs.count++] = run;
    }
    if (!curve.runs.count) return FAIL(error, STATUS_BAD_INPUT, "no run has both '%s' and '%s'", spec->x, spec->y);
    if (curve.x_is_parameter)
        TRY(place_by_parameter(&curve, chart, &scratch, error));
    else
        place_by_metric(&curve, chart);
    chart->y = metric_axis(&chart->arena, spec->y);
    TRY(arena_check(&chart->arena, error));
    curve.timed = !isnan(values_get(&items[0]->timings, spec->x)) || !isnan(values_get(&items[0]->timings, spec->y));
    choose_groups(&curve);
    for (int i = 0; i < curve.runs.count; i++)
        if (!curve.taken[i]) TRY(add_line(&curve, i, chart, error));
    if (curve.most_seeds > 1)
        chart->note = arena_print(&chart->arena, "Bars are 95%% intervals over up to %d seeds.", curve.most_seeds);
    else if (strcmp(spec->y, "step_us") == 0)
        chart->note = "Bars span the interquartile range of the timed samples.";
    const Label title = label_of("%s by %s", capitalised(chart->y.label).text, metric_or_plain(spec->x).label);
    return chart_finish(chart, title.text, curve.runs, curve.timed, error);
}

Status chart_add_ceiling(Chart *chart, Runs runs, Error *error) {
    if (strcmp(chart->y.name, "mass") != 0 || !chart->x.places || !chart->trace_count) return STATUS_OK;
    const Trace *first = &chart->traces[0];
    Trace *ceiling = NULL;
    TRY(chart_add_trace(chart, "exact top-k", TRACE_DASHED, first->count, &ceiling, error));
    ceiling->colour = TRACE_GREY;
    for (const Point *point = first->points; point < first->points + first->count; point++)
        for (int i = 0; i < runs.count; i++) {
            const double exact = run_number(runs.items[i], "mass_exact");
            if (runs.items[i]->id != point->run || isnan(exact)) continue;
            ceiling->points[ceiling->count++] = (Point){point->x, exact, 0, point->run};
            break;
        }
    if (!ceiling->count) chart->trace_count--;
    return STATUS_OK;
}
