#include <inttypes.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/base/param.h"
#include "engine/replay/catalog.h"
#include "views/charts/building.h"
#include "views/interval.h"

// Runs that agree on a level's names belong together at that level. Each level divides the one before.
typedef enum {
    LEVEL_LINE,
    LEVEL_POINT,
    LEVEL_SAMPLE, // one of the values behind a point's mean and interval
    LEVEL_REPEAT, // the same settings, of which only the newest run counts
    LEVEL_COUNT,
} Level;

typedef struct {
    double x;
    uint64_t groups[LEVEL_COUNT];
    bool is_outdated; // there is a newer state of its inputs or method
    bool is_taken;    // into a point already, or superseded
} Member;

typedef struct {
    const CurveSpec *spec;
    Runs runs;       // those that have both x and y
    Member *members; // one for each of them
    Names by, over, names[LEVEL_COUNT];
    int most_samples, fewest_samples; // behind one point
    uint64_t first_set;               // a hash of the values of `over` behind the first point
    bool sets_differ;                 // another point has other values
    bool x_is_parameter, timed;
} Curve;

// Whether a member is still to be taken, and belongs with the leader.
static bool waits_with(const Curve *curve, int member, int leader, Level level) {
    return !curve->members[member].is_taken &&
           curve->members[member].groups[level] == curve->members[leader].groups[level];
}

static void drop_superseded(Curve *curve) {
    Member *members = curve->members;
    for (int i = 0; i < curve->runs.count; i++)
        for (int other = 0; other < curve->runs.count && !members[i].is_taken; other++)
            members[i].is_taken =
                waits_with(curve, other, i, LEVEL_REPEAT) && curve->runs.items[other]->id > curve->runs.items[i]->id;
}

static Point take_sample(Curve *curve, int first) {
    Point mean = {0};
    int count = 0;
    for (int i = first; i < curve->runs.count; i++) {
        if (!waits_with(curve, i, first, LEVEL_SAMPLE)) continue;
        curve->members[i].is_taken = true;
        mean.x += (curve->members[i].x - mean.x) / ++count;
        mean.y += (run_number(curve->runs.items[i], curve->spec->y) - mean.y) / count;
        mean.run = MAX(mean.run, curve->runs.items[i]->id);
    }
    return mean;
}

static Point take_point(Curve *curve, int first) {
    Point point = {0};
    double squares = 0;
    uint64_t set = 0;
    int count = 0;
    for (int i = first; i < curve->runs.count; i++) {
        if (!waits_with(curve, i, first, LEVEL_POINT)) continue;
        set += run_hash(curve->runs.items[i], &curve->over);
        const Point sample = take_sample(curve, i);
        const double change = sample.y - point.y;
        point.x += (sample.x - point.x) / ++count;
        point.y += change / count;
        point.run = MAX(point.run, sample.run);
        squares += change * (sample.y - point.y);
    }
    const double spread = run_number(curve->runs.items[first], "spread");
    if (count > 1) point.error = interval_critical_t(count - 1) * sqrt(squares / (count - 1) / count);
    if (count == 1 && strcmp(curve->spec->y, "step_us") == 0 && spread > 0) point.error = point.y * spread / 2;
    if (!curve->most_samples) {
        curve->first_set = set;
        curve->fewest_samples = count;
    }
    curve->sets_differ |= curve->over.count && set != curve->first_set;
    curve->fewest_samples = MIN(curve->fewest_samples, count);
    curve->most_samples = MAX(curve->most_samples, count);
    return point;
}

// A line over several seeds or workloads has no one hash to go by.
static Label name_line(const Curve *curve, int first) {
    const Result *leader = curve->runs.items[first];
    Names names = curve->names[LEVEL_LINE];
    for (int i = first; i < curve->runs.count; i++)
        for (int place = names.count - 1; place >= 0 && waits_with(curve, i, first, LEVEL_LINE); place--)
            if (!runs_agree(leader, curve->runs.items[i], &(Names){1, {names.items[place]}}))
                names_remove(&names, names.items[place]);
    const Label label = run_label_telling(curve->runs, leader, &names);
    if (names.count == curve->names[LEVEL_LINE].count) return label;
    if (!curve->members[first].is_outdated) return label_of("%s, newest data", label.text);
    return label_of("%s, older data, as in #%" PRId64, label.text, leader->id);
}

static Status add_line(Curve *curve, int first, Chart *chart, Error *error) {
    const bool unordered = curve->x_is_parameter && !chart->x.places;
    Trace *trace = NULL;
    TRY(chart_add_trace(chart, name_line(curve, first).text, unordered ? TRACE_DOTS : TRACE_POINTS, curve->runs.count,
                        &trace, error));
    for (int i = first; i < curve->runs.count; i++)
        if (waits_with(curve, i, first, LEVEL_LINE)) trace->points[trace->count++] = take_point(curve, i);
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
        curve->members[i].x = chart->x.places ? chart->x.places[index] : index;
    }
    return STATUS_OK;
}

static void place_by_metric(Curve *curve, Chart *chart) {
    Extent extent = EXTENT_EMPTY;
    for (int i = 0; i < curve->runs.count; i++) {
        curve->members[i].x = run_number(curve->runs.items[i], curve->spec->x);
        extent_add(&extent, curve->members[i].x);
    }
    chart->x = metric_axis(&chart->arena, curve->spec->x);
    chart->x.log = extent.low > 0 && extent.high >= 20 * extent.low;
}

static Status read_by(Curve *curve, Arena *scratch, Error *error) {
    TRY(names_add_list(&curve->by, curve->spec->by, scratch, error));
    for (int i = 0; i < curve->by.count && !curve->spec->joined; i++) {
        int holder = 0;
        while (holder < curve->runs.count && !run_text(curve->runs.items[holder], curve->by.items[i])) holder++;
        if (holder == curve->runs.count)
            return FAIL(error, STATUS_BAD_INPUT, "--by takes parameters or facts of these runs, and none has '%s'",
                        curve->by.items[i]);
    }
    return STATUS_OK;
}

static Status read_over(Curve *curve, Arena *scratch, Error *error) {
    const CurveSpec *spec = curve->spec;
    const Names varying = runs_varying(curve->runs);
    TRY(names_add_list(&curve->over, spec->over, scratch, error));
    for (int i = 0; i < curve->over.count; i++) {
        const char *name = curve->over.items[i];
        if (!names_have(&varying, name) || strcmp(name, spec->x) == 0 || names_have(&curve->by, name))
            return FAIL(error, STATUS_BAD_INPUT,
                        "--over takes parameters that vary and are not --x or --by, unlike '%s'", name);
    }
    return STATUS_OK;
}

// The first level at which runs that differ in this name are separated.
static Level parting_level(const Curve *curve, const char *name) {
    const CurveSpec *spec = curve->spec;
    if (names_have(&curve->by, name) || name_is_version(name)) return LEVEL_LINE;
    if (strcmp(name, spec->x) == 0) return LEVEL_POINT;
    if (names_have(&curve->over, name)) return LEVEL_SAMPLE;
    if (name_is_seed(name)) return curve->over.count ? LEVEL_REPEAT : LEVEL_SAMPLE;
    if (curve->x_is_parameter && !spec->joined) return LEVEL_LINE;
    // If x is a metric, the method's parameters vary along one line. Other data or another device gets another line.
    const ParamList all = catalog_all();
    const Param *row = catalog_find(&all, name);
    const bool is_of_data = !row || (row->stage == STAGE_WORKLOAD && (!row->initial || row->type >= PARAM_CHOICE));
    return is_of_data || param_word_index("method|backend", name) >= 0 ? LEVEL_LINE : LEVEL_POINT;
}

static Status choose_groups(Curve *curve, Arena *scratch, Error *error) {
    Names varying = runs_varying(curve->runs);
    if (!curve->timed) { // how a run was timed has no bearing on its metrics
        names_remove(&varying, "timing");
        names_remove(&varying, "cache");
    }
    for (int i = 0; i < curve->by.count; i++) names_add(&varying, curve->by.items[i]);
    if (curve->x_is_parameter) names_add(&varying, curve->spec->x);
    for (int i = 0; i < varying.count; i++)
        for (Level level = parting_level(curve, varying.items[i]); level < LEVEL_COUNT; level++)
            names_add(&curve->names[level], varying.items[i]);
    uint64_t *versions = ARENA_NEW(scratch, uint64_t, curve->runs.count);
    TRY(arena_check(scratch, error));
    TRY(runs_find_versions(curve->runs, versions, error));
    for (int i = 0; i < curve->runs.count; i++) curve->members[i].is_outdated = versions[i] != 0;
    for (Level level = 0; level < LEVEL_COUNT; level++) {
        Names compared = curve->names[level];
        for (int i = 0; i < varying.count; i++)
            if (name_is_version(varying.items[i]) && !names_have(&curve->by, varying.items[i]))
                names_remove(&compared, varying.items[i]);
        for (int i = 0; i < curve->runs.count; i++)
            curve->members[i].groups[level] = run_hash(curve->runs.items[i], &compared) + versions[i];
    }
    return STATUS_OK;
}

static const char *write_note(const Curve *curve, Arena *arena) {
    const CurveSpec *spec = curve->spec;
    if (curve->most_samples > 1)
        return arena_print(arena, "Bars are 95%% intervals over up to %d %s%s.", curve->most_samples,
                           spec->over ? "values of " : "seeds", spec->over ? spec->over : "");
    return strcmp(spec->y, "step_us") == 0 ? "Bars span the interquartile range of the timed samples." : NULL;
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
                   .members = ARENA_NEW(&scratch, Member, runs.count),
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
    TRY(read_by(&curve, &scratch, error));
    TRY(read_over(&curve, &scratch, error));
    TRY(choose_groups(&curve, &scratch, error));
    drop_superseded(&curve);
    for (int i = 0; i < curve.runs.count; i++)
        if (!curve.members[i].is_taken) TRY(add_line(&curve, i, chart, error));
    chart->note = write_note(&curve, &chart->arena);
    if (curve.sets_differ)
        chart_warn(chart, "the points average different sets of %s (from %d to %d of them), so they cannot be compared",
                   spec->over, curve.fewest_samples, curve.most_samples);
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
