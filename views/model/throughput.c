#include "views/model/throughput.h"

#include <string.h>

#include "engine/base/numbers.h"
#include "engine/workloads/model_source.h"
#include "views/charts/building.h"

// What a method is compared with. Each run times both again.
typedef struct {
    const char *name;
    const char *timing;
    TraceStyle style;
} Baseline;

static const Baseline BASELINES[] = {
    {.name = "dense attention", .timing = "dense_token_us", .style = TRACE_POINTS},
    {.name = "no attention", .timing = "floor_token_us", .style = TRACE_DASHED},
};

bool run_times_model(const Result *run) {
    return values_get(&run->timings, "token_us") > 0;
}

static Status keep_timed(Runs runs, Arena *arena, Runs *timed, Error *error) {
    const Result **items = ARENA_NEW(arena, const Result *, runs.count);
    TRY(arena_check(arena, error));
    *timed = (Runs){.items = items};
    for (int i = 0; i < runs.count; i++)
        if (run_times_model(runs.items[i])) items[timed->count++] = runs.items[i];
    if (timed->count) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "no run has timed a whole model; 'keysieve throughput' does");
}

static Status copy_setting(const Settings *from, const char *name, Settings *to, Error *error) {
    return settings_get(from, name) ? settings_set(to, name, settings_get(from, name), error) : STATUS_OK;
}

// The baseline as a run of its own. It has none of the method's settings, so runs of one shape give one point.
static Status baseline_run(const Result *run, const Baseline *baseline, Result *made, Error *error) {
    static const char *const KEPT_FACTS[] = {"input_hash", "device", "dtype"};
    made->id = run->id;
    TRY(copy_setting(&run->params, "source", &made->params, error));
    for (const Param *row = MODEL_PARAMS; row->name; row++)
        TRY(copy_setting(&run->params, row->name, &made->params, error));
    for (int i = 0; i < COUNT_OF(KEPT_FACTS); i++) TRY(copy_setting(&run->facts, KEPT_FACTS[i], &made->facts, error));
    values_set(&made->timings, "tokens_per_second", 1e6 * run_number(run, "batch") / run_number(run, baseline->timing));
    return STATUS_OK;
}

static Status add_baseline(Runs runs, const CurveSpec *spec, const Baseline *baseline, Chart *chart, Error *error) {
    SCOPED_ARENA(arena);
    Result *made = ARENA_NEW(&arena, Result, runs.count);
    const Result **items = ARENA_NEW(&arena, const Result *, runs.count);
    TRY(arena_check(&arena, error));
    for (int i = 0; i < runs.count; i++) {
        TRY(baseline_run(runs.items[i], baseline, &made[i], error));
        items[i] = &made[i];
    }
    SCOPED_CHART(lines);
    TRY(chart_curve((Runs){runs.count, items}, spec, &lines, error));
    for (const Trace *line = lines.traces; line < lines.traces + lines.trace_count; line++) {
        const Label name = label_of("%s%s%s", baseline->name, *line->name ? ", " : "", line->name);
        Trace *copy = NULL;
        TRY(chart_add_trace(chart, name.text, baseline->style, line->count, &copy, error));
        memcpy(copy->points, line->points, line->count * sizeof *line->points);
        copy->count = line->count;
        if (lines.trace_count == 1) copy->colour = TRACE_GREY;
    }
    return STATUS_OK;
}

Status chart_throughput(Runs runs, const char *x, Chart *chart, Error *error) {
    SCOPED_ARENA(arena);
    TRY(keep_timed(runs, &arena, &runs, error));
    const Names varying = runs_varying(runs);
    if (!x) x = names_have(&varying, "batch") && !names_have(&varying, "keys") ? "batch" : "keys";
    if (param_word_index("keys|batch", x) < 0)
        return FAIL(error, STATUS_BAD_INPUT, "this figure's --x is keys or batch; 'export curve' takes '%s'", x);
    const CurveSpec spec = {.x = x, .y = "tokens_per_second"};
    TRY(chart_curve(runs, &spec, chart, error));
    for (int i = 0; i < COUNT_OF(BASELINES); i++) TRY(add_baseline(runs, &spec, &BASELINES[i], chart, error));
    chart->run_count = 0; // They are listed again with the title.
    chart->note = "The whole model's decoding, over the whole batch. No method can pass the line of no attention.";
    return chart_finish(chart, strcmp(x, "keys") == 0 ? "Tokens per second by length" : "Tokens per second by batch",
                        runs, true, error);
}

// Noise can make a step faster than the one without attention. Its bar then shows no time for attention.
static void add_bar(Chart *chart, const char *name, const Result *run, const char *timing) {
    const double whole = run_number(run, timing);
    const double rest = fmin(run_number(run, "floor_token_us"), whole);
    const double lengths[] = {rest, whole - rest};
    for (int i = 0; i < COUNT_OF(lengths); i++) {
        Trace *layer = &chart->traces[i];
        layer->points[layer->count++] = (Point){.x = lengths[i], .y = chart->y.count, .run = run->id};
    }
    chart->y.names[chart->y.count++] = arena_copy_text(&chart->arena, name);
}

static bool dense_bar_follows(Runs runs, int index) {
    static const Names SAME_WORK = {7, {"source", "input_hash", "weights", "keys", "batch", "device", "dtype"}};
    return index + 1 == runs.count || !runs_agree(runs.items[index], runs.items[index + 1], &SAME_WORK);
}

Status chart_token_time(Runs runs, Chart *chart, Error *error) {
    SCOPED_ARENA(arena);
    TRY(keep_timed(runs, &arena, &runs, error));
    if (runs.count > MOST_TRACES)
        return FAIL(error, STATUS_BAD_INPUT, "a chart holds the bars of at most %d runs, not %d: choose fewer",
                    MOST_TRACES, runs.count);
    chart->kind = CHART_BARS;
    chart->x = (Axis){.name = "microseconds", .label = "time per step", .unit = UNIT_MICROSECONDS, .from_zero = true};
    chart->y = (Axis){.name = "bar", .names = ARENA_NEW(&chart->arena, const char *, 2 * runs.count)};
    chart->note = "The rest is the same step timed with no attention. Attention includes the append and any refit.";
    Trace *layer = NULL;
    TRY(chart_add_trace(chart, "the rest", TRACE_LINE, 2 * runs.count, &layer, error));
    layer->colour = TRACE_GREY;
    TRY(chart_add_trace(chart, "attention", TRACE_LINE, 2 * runs.count, &layer, error));
    const Names varying = runs_varying(runs);
    Names shape = {0}, setting = {1, {"method"}};
    for (int i = 0; i < varying.count; i++) {
        const bool is_of_shape = param_word_index("source|weights|keys|batch|device|dtype", varying.items[i]) >= 0;
        names_add(is_of_shape ? &shape : &setting, varying.items[i]);
    }
    for (int i = 0; i < runs.count; i++) {
        const Result *run = runs.items[i];
        const Label place = shape.count ? label_of("%s: ", run_label(run, &shape).text) : (Label){0};
        add_bar(chart, label_of("%s%s", place.text, run_label(run, &setting).text).text, run, "token_us");
        if (dense_bar_follows(runs, i)) add_bar(chart, label_of("%sdense", place.text).text, run, "dense_token_us");
    }
    TRY(arena_check(&chart->arena, error));
    return chart_finish(chart, "Where a token's time goes", runs, true, error);
}

Status chart_token_rate(const Result *run, Chart *chart, Error *error) {
    const Label method = format_setting(run_method(run));
    const char *names[] = {method.text, BASELINES[0].name, BASELINES[1].name};
    const char *timings[] = {"token_us", BASELINES[0].timing, BASELINES[1].timing};
    chart->kind = CHART_BARS;
    chart->x = metric_axis(&chart->arena, "tokens_per_second");
    chart->y = (Axis){.name = "bar", .names = ARENA_NEW(&chart->arena, const char *, COUNT_OF(names))};
    chart->note = "The whole model's decoding. No method can pass the bar of no attention.";
    Trace *bars = NULL;
    TRY(chart_add_trace(chart, "the whole model", TRACE_LINE, COUNT_OF(names), &bars, error));
    for (int i = 0; i < COUNT_OF(names); i++) {
        const double rate = 1e6 * run_number(run, "batch") / run_number(run, timings[i]);
        bars->points[bars->count++] = (Point){.x = rate, .y = i, .run = run->id};
        chart->y.names[chart->y.count++] = arena_copy_text(&chart->arena, names[i]);
    }
    TRY(arena_check(&chart->arena, error));
    return chart_finish(chart, "Tokens per second", (Runs){1, &run}, true, error);
}

Status table_of_throughput(Runs runs, Table *table, Error *error) {
    RunColumns columns = {
        .settings = {3, {"batch", "keys", "method"}},
        .values = {8,
                   {"tokens_per_second", "token_us", "dense_token_us", "floor_token_us", "speedup", "index_us",
                    "break_even", "peak_bytes"}},
    };
    const Names varying = runs_varying(runs);
    for (int i = 0; i < varying.count; i++) names_add(&columns.settings, varying.items[i]);
    for (int i = 0; i < runs.count; i++)
        if (run_text(runs.items[i], "failure")) names_add(&columns.settings, "failure");
    return table_with_columns(runs, &columns, table, error);
}
