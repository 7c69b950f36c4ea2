// Builds Explore's numbers and charts from the outcomes that have arrived.
#include <inttypes.h>
#include <string.h>

#include "app/tui/ui.h"
#include "engine/base/numbers.h"
#include "views/charts/charts.h"
#include "views/text.h"

// The state of the tasks of one role.
typedef struct {
    Runs runs;
    const Result *items[MOST_PLANNED_TASKS];
    Gap gaps[MOST_PLANNED_TASKS];
    int gap_count, pending;
    const Error *failure; // the last one; NULL if there is none
} Harvest;

static void harvest(Ui *ui, JobRole role, Harvest *found) {
    const TaskPlan *plan = &ui->explore.plan;
    *found = (Harvest){.runs.items = found->items};
    for (const PlannedTask *planned = plan->tasks; planned < plan->tasks + plan->count; planned++) {
        if (planned->role != role) continue;
        const TaskOutcome *outcome = outcome_cache_find(&ui->outcomes, planned->key);
        if (outcome && outcome->status == STATUS_OK) {
            found->items[found->runs.count++] = &outcome->result;
            continue;
        }
        found->pending += !outcome;
        if (outcome) found->failure = &outcome->error;
        if (role == ROLE_POINT || !settings_get(&planned->task.settings, plan->tile_y)) continue;
        found->gaps[found->gap_count++] =
            (Gap){settings_get(&planned->task.settings, plan->tile_x),
                  settings_get(&planned->task.settings, plan->tile_y), outcome ? TILE_FAILED : TILE_PENDING};
    }
}

static Status build_tiles(const Explore *explore, const Harvest *found, Chart *chart, Error *error) {
    const TaskPlan *plan = &explore->plan;
    MapSpec spec = {plan->tile_x, plan->tile_y, plan->plotted};
    if (strcmp(plan->map, NEEDLE_MAP) == 0) spec = needle_map_spec(found->runs);
    if (explore_has_model(explore)) spec.value = "accuracy";
    // The runs behind the tiles are not timed, so the map shows the mass in place of a timing.
    if (isnan(values_get(&explore->shown.metrics, spec.value)) && strcmp(plan->map, NEEDLE_MAP) != 0)
        spec.value = "mass";
    spec.gaps = found->gaps;
    spec.gap_count = found->gap_count;
    return chart_map(found->runs, &spec, chart, error);
}

static void show_tiles(Ui *ui, Pane *pane) {
    const Explore *explore = &ui->explore;
    SCOPED_CHART(chart);
    SCOPED_CHART(versus);
    Harvest found;
    Error error;
    harvest(ui, ROLE_TILE, &found);
    if (!found.runs.count && found.pending && (pane->chart.title || !found.gap_count)) {
        pane_wait(pane);
        return;
    }
    Status status = build_tiles(explore, &found, &chart, &error);
    harvest(ui, ROLE_VERSUS_TILE, &found);
    if (status == STATUS_OK && found.runs.count + found.gap_count) {
        status = build_tiles(explore, &found, &versus, &error);
        if (status == STATUS_OK) status = chart_subtract(&chart, &versus, explore->versus, &error);
    }
    pane_take(pane, &chart, status, &error);
}

// The baseline, if there is one, comes second.
static Runs shown_runs(const Explore *explore, const Result *items[2]) {
    items[0] = &explore->shown;
    items[1] = &explore->baseline;
    return (Runs){explore->baseline.id && explore->baseline.id != explore->shown.id ? 2 : 1, items};
}

static void show_series(const Explore *explore, Pane *pane, const char *wanted, bool grouped) {
    char words[1024] = "", name[PARAM_TEXT_SIZE];
    list_series(&explore->shown, grouped, words, sizeof words);
    const int place = param_word_index(words, wanted);
    if (!*words || !param_word_at(words, place > 0 ? place : 0, name)) {
        pane_clear(pane, !grouped ? "This run reports no series."
                         : settings_get(&explore->shown.params, "retained")
                             ? "This run kept all heads, so it has no bound to show. Lower 'retained' to see one."
                             : "This run reports no map.");
        return;
    }
    SCOPED_CHART(chart);
    Error error;
    const Result *items[2];
    const Status status = grouped ? chart_grouped_series(&explore->shown, name, &chart, &error)
                                  : chart_series(shown_runs(explore, items), name, &chart, &error);
    pane_take(pane, &chart, status, &error);
}

static void show_latency(const Explore *explore, Pane *pane) {
    SCOPED_CHART(chart);
    Error error;
    const Result *items[2];
    if (!explore->timed)
        pane_wait(pane);
    else if (isnan(values_get(&explore->shown.timings, "step_us")))
        pane_clear(pane, "This run was not timed.");
    else
        pane_take(pane, &chart, chart_latency(shown_runs(explore, items), &chart, &error), &error);
}

static Status build_curve(const Explore *explore, Runs runs, Chart *chart, Error *error) {
    const TaskPlan *plan = &explore->plan;
    TRY(chart_curve(runs, &(CurveSpec){plan->swept, plan->plotted}, chart, error));
    const char *present = settings_get(&explore->settings, plan->swept);
    for (int i = 0; present && i < chart->x.count; i++)
        if (strcmp(chart->x.names[i], format_setting(present).text) == 0) {
            chart->mark = chart->x.places ? chart->x.places[i] : i;
            chart->mark_name = "now";
        }
    chart->y.log = strncmp(plan->plotted, "kl", 2) == 0;
    for (Trace *line = chart->traces + 1; line < chart->traces + chart->trace_count; line++) {
        if (!explore_has_model(explore) || strcmp(line->name, "topk") != 0) continue;
        *line = (Trace){.name = "exact top-k",
                        .style = TRACE_DASHED,
                        .colour = TRACE_GREY,
                        .count = line->count,
                        .points = line->points};
    }
    return chart_add_ceiling(chart, runs, error);
}

static void show_curve(Ui *ui, Pane *pane) {
    SCOPED_CHART(chart);
    Harvest found;
    Error error;
    harvest(ui, ROLE_POINT, &found);
    if (found.runs.count)
        pane_take(pane, &chart, build_curve(&ui->explore, found.runs, &chart, &error), &error);
    else if (found.pending)
        pane_wait(pane);
    else
        pane_clear(pane, found.failure ? found.failure->message : "This parameter has no values to sweep.");
    // Until the user moves the cursor, it stays on the parameter's present value.
    const Trace *line = &pane->chart.traces[0];
    for (int i = 0; i < line->count && ui->explore.pane_set.focus != PANE_CURVE; i++)
        if (pane->chart.mark_name && line->points[i].x == pane->chart.mark) pane->cursor = (ChartCursor){i, 0};
}

// Said once, when the first run of a workload arrives. The result pane keeps a mark.
static void tell_of_reading(Ui *ui, const Result *run) {
    const char *unused = run_text(run, "unused"), *reading = run_text(run, "reading");
    if ((unused || reading) && !runs_agree(run, &ui->explore.shown, &(Names){3, {"source", "unused", "reading"}}))
        ui_say(ui, CAUTION, "%s%s%s%s", reading ? reading : "", reading && unused ? "; " : "",
               unused ? "unused by this run: " : "", unused ? unused : "");
}

static void name_tabs(Explore *explore) {
    static const char *const TABS[2][MOST_PANES] = {{"map", "curve", "series", "latency"},
                                                    {"needles", "curve", "replies", "speed"}};
    for (int i = 0; i < MOST_PANES; i++) explore->pane_set.panes[i].tab = TABS[explore_has_model(explore)][i];
}

Status explore_update(Ui *ui) {
    Explore *explore = &ui->explore;
    const TaskPlan *plan = &explore->plan;
    Pane *panes = explore->pane_set.panes;
    const TaskOutcome *preview = outcome_cache_find(&ui->outcomes, plan->tasks[ROLE_PREVIEW].key);
    const TaskOutcome *main = outcome_cache_find(&ui->outcomes, plan->tasks[ROLE_MAIN].key),
                      *latest = main ? main : preview;
    const TaskOutcome *sound = latest && latest->status == STATUS_OK ? latest : preview;
    explore->failure = latest && latest->status != STATUS_OK ? latest->error : (Error){0};
    explore->stale = !sound || sound->status != STATUS_OK;
    explore->timed = main != NULL;
    if (!explore->stale) tell_of_reading(ui, &sound->result);
    if (!explore->stale) TRY(result_copy(&explore->shown, &sound->result, &ui->error));
    if (!explore->stale && explore_has_model(explore) && !explore->prompt_keys) {
        explore->prompt_keys = MAX(settings_int(&explore->shown.facts, "keys", 0), 1);
        return explore_refresh(ui); // The speed and the needle map can be planned now.
    }

    name_tabs(explore);
    panes[PANE_SERIES].enter = NULL;
    panes[PANE_MAP].enter = strcmp(plan->map, SETTINGS_MAP) == 0 ? "takes these settings" : "explains it";
    panes[PANE_CURVE].enter = "takes this value";
    if (plan->tile_x) show_tiles(ui, &panes[PANE_MAP]);
    show_curve(ui, &panes[PANE_CURVE]);
    if (explore->stale) {
        for (int i = 0; i < MOST_PANES; i++) {
            if (i == PANE_CURVE || (i == PANE_MAP && plan->tile_x)) continue;
            if (latest)
                pane_clear(&panes[i], "The run failed.");
            else
                pane_wait(&panes[i]);
        }
        return STATUS_OK;
    }
    if (!plan->tile_x) show_series(explore, &panes[PANE_MAP], plan->map, true);
    show_series(explore, &panes[PANE_SERIES], explore->series, false);
    if (explore_has_model(explore))
        model_show(ui);
    else
        show_latency(explore, &panes[PANE_LATENCY]);
    return STATUS_OK;
}

const PlannedTask *explore_tile_task(Ui *ui) {
    const Explore *explore = &ui->explore;
    const TaskPlan *plan = &explore->plan;
    const Pane *pane = &explore->pane_set.panes[PANE_MAP];
    if (!plan->tile_x || pane->chart.kind != CHART_HEATMAP) return NULL;
    const ChartCursor cursor = chart_move(&pane->chart, pane->cursor, 0, 0);
    for (const PlannedTask *planned = plan->tasks; planned < plan->tasks + plan->count; planned++) {
        if (planned->role != ROLE_TILE) continue;
        if (!settings_get(&planned->task.settings, plan->tile_y)) { // A capture's run says which cell it is.
            const Result *run = outcome_cache_result(&ui->outcomes, planned->key);
            if (run && run->id == chart_tile(&pane->chart, cursor.column, cursor.row)->run) return planned;
            continue;
        }
        const Label x = format_setting(settings_get(&planned->task.settings, plan->tile_x));
        const Label y = format_setting(settings_get(&planned->task.settings, plan->tile_y));
        if (strcmp(x.text, pane->chart.x.names[cursor.column]) == 0 &&
            strcmp(y.text, pane->chart.y.names[cursor.row]) == 0)
            return planned;
    }
    return NULL;
}
