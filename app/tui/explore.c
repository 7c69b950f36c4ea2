// Explore as a screen: how it is drawn, and the actions that work wherever its focus is.
#include <inttypes.h>
#include <string.h>

#include "app/tui/ui.h"
#include "engine/base/numbers.h"
#include "experiments/grid.h"
#include "views/text.h"

enum { SIDE_WIDTH = 34, SIDE_WIDTH_WITH_CHANGES = 40, LEAST_RESULT_HEIGHT = 8 };

static void draw(Ui *ui, Area body, Area help) {
    Explore *explore = &ui->explore;
    const int width = explore->baseline.id ? SIDE_WIDTH_WITH_CHANGES : SIDE_WIDTH;
    const Area side = pane_set_draw(&explore->pane_set, body, MIN(width, body.width * 2 / 5), ui->palette);
    const int for_result = MIN(MAX(side.height * 2 / 5, LEAST_RESULT_HEIGHT), side.height / 2);
    const int form = MIN(form_height(explore), side.height - for_result);
    form_draw(explore, area_part(side, (Rect){0, 0, side.width, form}), help);
    result_pane_draw(explore, area_part(side, (Rect){0, form, side.width, side.height - form}));
}

static void offer_parameters(const Ui *ui, LineEditor *editor) {
    const ParamList rows = catalog_for(&ui->explore.settings, ui->explore.choice.kind);
    for (int i = 0; i < rows.count; i++)
        line_editor_offer(editor, label_of("%s=", rows.rows[i]->name).text, rows.rows[i]->help);
}

static Status ask_setting(Ui *ui, LineEditor *editor) {
    (void)ui;
    editor->label = label_of("set");
    editor->complete = offer_parameters;
    return STATUS_OK;
}

static Status set(Ui *ui) {
    const size_t length = strcspn(ui->argument, " =");
    const Label name = label_of("%.*s", (int)length, ui->argument);
    TRY(explore_change(ui, name.text, ui->argument + length + strspn(ui->argument + length, " =")));
    snprintf(ui->explore.selected, NAME_SIZE, "%s", name.text);
    return STATUS_OK;
}

static Status undo(Ui *ui) {
    TRY(explore_undo(&ui->explore, &ui->error));
    return explore_refresh(ui);
}

static Status switch_kind(Ui *ui) {
    TRY(explore_switch_kind(&ui->explore, &ui->error));
    *ui->explore.plotted = '\0';
    return explore_refresh(ui);
}

static Status rerun(Ui *ui) {
    if (!ui->paused) {
        outcome_cache_clear(&ui->outcomes);
        grid_draw_id(ui->explore.salt);
    }
    return explore_refresh(ui);
}

static Status pin(Ui *ui) {
    Explore *explore = &ui->explore;
    if (explore->stale || !explore->shown.id)
        return FAIL(&ui->error, STATUS_BAD_INPUT, "this run has not finished yet; pin it when it has its number");
    if (explore->baseline.id == explore->shown.id) {
        result_free(&explore->baseline);
    } else {
        TRY(result_copy(&explore->baseline, &explore->shown, &ui->error));
        ui_say(ui, GOOD, "pinned #%" PRId64 ": change a parameter to compare; b on the same run unpins",
               explore->shown.id);
    }
    return explore_refresh(ui);
}

static Status show_command(Ui *ui) {
    overlay_show_command(&ui->overlay, &ui->explore.settings);
    return STATUS_OK;
}

static Status bring_forward(Ui *ui, int pane) {
    PaneSet *pane_set = &ui->explore.pane_set;
    pane_set->front = pane;
    if (pane_set->focus != SIDE) pane_set->focus = pane;
    return explore_refresh(ui);
}

static Status next_map(Ui *ui) {
    cycle_word(explore_maps(&ui->explore).text, ui->explore.map);
    pane_clear(&ui->explore.pane_set.panes[PANE_MAP], "");
    return bring_forward(ui, PANE_MAP);
}

static Status next_series(Ui *ui) {
    char words[1024] = "";
    list_series(&ui->explore.shown, false, words, sizeof words);
    if (explore_has_model(&ui->explore)) // Its one series takes turns with the replies, which an empty name stands for.
        snprintf(ui->explore.series, NAME_SIZE, "%s", *ui->explore.series ? "" : "kl_by_token");
    else
        cycle_word(words, ui->explore.series);
    return bring_forward(ui, PANE_SERIES);
}

static void offer_metrics(const Ui *ui, LineEditor *editor) {
    for (const Metric *metric = METRICS; metric->name; metric++)
        if (!isnan(result_number(&ui->explore.shown, metric->name)))
            line_editor_offer(editor, metric->name, metric->help);
}

static Status ask_metric(Ui *ui, LineEditor *editor) {
    editor->label = label_of("plot");
    editor->complete = offer_metrics;
    line_editor_suggest(editor, ui->explore.plan.plotted);
    return STATUS_OK;
}

static Status plot(Ui *ui) {
    if (!metric_find(ui->argument)) return FAIL(&ui->error, STATUS_BAD_INPUT, "there is no metric '%s'", ui->argument);
    snprintf(ui->explore.plotted, NAME_SIZE, "%s", ui->argument);
    return bring_forward(ui, PANE_CURVE);
}

static void offer_versus(const Ui *ui, LineEditor *editor) {
    Param method;
    line_editor_offer(editor, "none", "show the map itself");
    if (ui->explore.baseline.id) line_editor_offer(editor, "baseline", "the pinned run's settings");
    if (explore_row(&ui->explore, "method", &method)) line_editor_offer_words(editor, method.words);
}

static Status check_needles(Ui *ui) {
    if (settings_get(&ui->explore.settings, "depth") && !explore_has_model(&ui->explore)) return STATUS_OK;
    return FAIL(&ui->error, STATUS_BAD_INPUT, "only a needle map has a difference, and only one of generated needles");
}

static Status ask_versus(Ui *ui, LineEditor *editor) {
    editor->label = label_of("difference from");
    editor->complete = offer_versus;
    return check_needles(ui);
}

static Status subtract(Ui *ui) {
    Explore *explore = &ui->explore;
    const bool none = !*ui->argument || strcmp(ui->argument, "none") == 0;
    Kind kind = KIND_INDEXER;
    TRY(check_needles(ui));
    if (!none && !(explore->baseline.id && strcmp(ui->argument, "baseline") == 0) &&
        !(catalog_method_kind(ui->argument, &kind) && kind == explore->choice.kind))
        return FAIL(&ui->error, STATUS_BAD_INPUT, "'%s' is neither a method for this workload nor a pinned baseline",
                    ui->argument);
    snprintf(explore->versus, NAME_SIZE, "%s", none ? "" : ui->argument);
    snprintf(explore->map, NAME_SIZE, NEEDLE_MAP);
    return bring_forward(ui, PANE_MAP);
}

static Status adopt_point(Ui *ui, const Pane *pane) {
    const ChartCursor cursor = chart_move(&pane->chart, pane->cursor, 0, 0);
    const TaskPlan *plan = &ui->explore.plan;
    for (const PlannedTask *planned = plan->tasks; pane->chart.trace_count && planned < plan->tasks + plan->count;
         planned++) {
        const Result *run = planned->role == ROLE_POINT ? outcome_cache_result(&ui->outcomes, planned->key) : NULL;
        if (run && run->id == pane->chart.traces[cursor.row].points[cursor.column].run)
            return explore_change(ui, plan->swept, settings_get(&run->params, plan->swept));
    }
    return STATUS_OK;
}

static Status adopt_tile(Ui *ui, const PlannedTask *planned) {
    const TaskPlan *plan = &ui->explore.plan;
    Settings given = ui->explore.choice.given;
    TRY(settings_set(&given, plan->tile_x, settings_get(&planned->task.settings, plan->tile_x), &ui->error));
    TRY(settings_set(&given, plan->tile_y, settings_get(&planned->task.settings, plan->tile_y), &ui->error));
    TRY(explore_adopt(&ui->explore, &given, &ui->error));
    return explore_refresh(ui);
}

static Status enter(Ui *ui) {
    Explore *explore = &ui->explore;
    const Pane *pane = pane_set_focused(&explore->pane_set);
    const PlannedTask *planned = explore->pane_set.focus == PANE_MAP ? explore_tile_task(ui) : NULL;
    const TaskOutcome *outcome = planned ? outcome_cache_find(&ui->outcomes, planned->key) : NULL;
    if (explore->pane_set.focus == PANE_CURVE) return adopt_point(ui, pane);
    if (outcome && outcome->status != STATUS_OK) return FAIL(&ui->error, outcome->status, "%s", outcome->error.message);
    if (planned && strcmp(explore->plan.map, SETTINGS_MAP) == 0) return adopt_tile(ui, planned);
    if (explore_has_model(explore)) {
        const Result *run = planned          ? outcome_cache_result(&ui->outcomes, planned->key)
                            : explore->stale ? NULL
                                             : &explore->shown;
        return dive_into_model(ui, run, pane);
    }
    return dive_open(ui, planned ? &planned->task.settings : &explore->settings,
                     planned || explore->stale ? NULL : &explore->shown, pane);
}

static const Action ACTIONS[] = {
    {"enter", "Enter", "in a chart: explain a cell, take a point", enter},
    {"open", "o", "open a file, a folder or a sample", open_source, .hint = "o open", .ask = ask_source},
    {"baseline", "b", "pin this run to compare others with", pin, .hint = "b baseline"},
    {"recommend", "R", "find the cheapest sufficient setting", start_recommendation, .hint = "R recommend",
     .ask = ask_requirement},
    {"experiment", "S", "run a ready-made experiment", start_study, .hint = "S experiment", .ask = ask_study},
    {"undo", "u", "undo the last change", undo, .hint = "u undo"},
    {"set", "=", "set any parameter: NAME=VALUE", set, .ask = ask_setting},
    {"kind", "w", "switch between attention and indexer", switch_kind, .hint = "w kind"},
    {"map", "m", "show the next map", next_map, .hint = "m map"},
    {"series", "v", "show the next series", next_series},
    {"plot", "y", "choose the metric of the curve", plot, .ask = ask_metric},
    {"difference", "d", "subtract another needle map", subtract, .ask = ask_versus},
    {"command", "c", "show the command line for this run", show_command, .hint = "c command"},
    {"rerun", "r", "run again, or carry on after Esc", rerun},
    {0},
};

const View EXPLORE_VIEW = {
    .title = "Explore",
    .actions = ACTIONS,
    .side_actions = FORM_ACTIONS,
    .draw = draw,
    .panes_at = offsetof(Ui, explore.pane_set),
};
