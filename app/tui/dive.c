#include <stdlib.h>
#include <string.h>

#include "app/tui/ui.h"
#include "engine/base/numbers.h"
#include "views/charts/charts.h"
#include "views/terminal/passage.h"

// Leaves both as they are if the run has no such map.
static void find_head(const Result *run, const Pane *pane, int *layer, int *head) {
    const Series *map = run ? result_series(run, "mass_by_head") : NULL;
    if (!map || !map->group || !map->count) return;
    if (pane && pane->chart.kind == CHART_HEATMAP && strcmp(pane->chart.y.name, "layer") == 0) {
        const ChartCursor cursor = chart_move(&pane->chart, pane->cursor, 0, 0);
        *layer = (int)strtol(pane->chart.y.names[cursor.row], NULL, 10);
        *head = (int)strtol(pane->chart.x.names[cursor.column], NULL, 10);
        return;
    }
    int weakest = 0;
    for (int i = 0; i < map->count; i++)
        if (map->y[i] < map->y[weakest]) weakest = i;
    *layer = (int)map->group[weakest];
}

Status dive_open(Ui *ui, const Settings *settings, const Result *run, const Pane *pane) {
    TaskView *dive = &ui->task_view;
    const char *method = settings_get(settings, "method");
    Kind kind = KIND_ATTENTION;
    int layer = -1;
    if (method) catalog_method_kind(method, &kind);
    dive->task = (Task){kind == KIND_ATTENTION ? TASK_DIVE : TASK_PREVIEW, *settings};
    if (kind == KIND_ATTENTION) {
        dive->task.head = -1;
        find_head(run, pane, &layer, &dive->task.head);
    }
    if (layer >= 0) TRY(settings_set_integer(&dive->task.settings, "layer", layer, &ui->error));
    return task_view_open(ui, &DIVE_VIEW);
}

Status dive_into_model(Ui *ui, const Result *run, const Pane *pane) {
    if (!run || !result_series(run, "kl_by_token"))
        return FAIL(&ui->error, STATUS_BAD_INPUT, "there are no scored tokens to explain here yet");
    const bool shows_tokens =
        pane && pane->chart.title && pane->chart.kind == CHART_LINES && strcmp(pane->chart.x.name, "scored token") == 0;
    const int token = shows_tokens ? chart_move(&pane->chart, pane->cursor, 0, 0).column : run_worst_token(run);
    ui->task_view.task = (Task){.kind = TASK_DIVE, .settings = run->params, .head = -1, .token = token + 1};
    return task_view_open(ui, &DIVE_VIEW);
}

static void show_screening(PaneSet *pane_set, const Result *result) {
    static const char *const SERIES[][2] = {
        {"heads", "retained_by_head"}, {"layers", "survival_by_layer"}, {"queries", "survival_by_row"}};
    Chart chart = {0};
    Error error;
    pane_set_offer(pane_set, "bound", &chart, chart_grouped_series(result, "bound", &chart, &error));
    for (int i = 0; i < COUNT_OF(SERIES); i++)
        pane_set_offer(pane_set, SERIES[i][0], &chart, chart_series((Runs){1, &result}, SERIES[i][1], &chart, &error));
}

static void update(Ui *ui) {
    PaneSet *pane_set = &ui->task_view.pane_set;
    const TaskOutcome *outcome = task_view_collect(ui);
    if (!outcome) return;
    Chart chart = {0};
    Error error;
    if (ui->task_view.task.kind == TASK_DIVE) {
        const Result *explanation = &outcome->result;
        if (run_text(explanation, "query_text")) {
            Pane *pane = &pane_set->panes[pane_set->count++];
            pane->tab = "missed";
            pane_take_text(pane, (Runs){1, &explanation}, "missed_keys", "Missed keys", draw_missed_keys);
        }
        pane_set_offer(pane_set, "mass", &chart, chart_mass_strip(&outcome->result, &chart, &error));
        pane_set_offer(pane_set, "chosen", &chart, chart_chosen_strip(&outcome->result, &chart, &error));
        pane_set_offer(pane_set, "best", &chart, chart_top_mass(&outcome->result, &chart, &error));
    } else {
        show_screening(pane_set, &outcome->result);
    }
    pane_set_settle(pane_set);
}

static void draw(Ui *ui, Area body, Area help) {
    Area inside;
    const TaskOutcome *outcome = task_view_draw(ui, body, "Why", &inside);
    if (!outcome) return;
    char subject[512];
    runs_describe((Runs){1, &(const Result *){&outcome->result}}, false, subject, sizeof subject);
    const char *depth = settings_get(&outcome->result.params, "depth");
    area_print(help, 0, 0, PLAIN, "%s%s%s", subject, depth ? ", depth " : "", depth ? depth : "");
    dive_describe(&outcome->result, ui->task_view.task.token, inside);
}

static Status switch_head(Ui *ui) {
    const Result *result = outcome_cache_result(&ui->outcomes, task_key(&ui->task_view.task));
    const double heads = result ? values_get(&result->metrics, "heads") : NAN;
    if (isnan(heads)) return STATUS_OK;
    if (ui->task_view.task.token) // A model's dive would otherwise look for the worst layer of that head.
        TRY(settings_set_integer(&ui->task_view.task.settings, "layer", (int)values_get(&result->metrics, "layer"),
                                 &ui->error));
    ui->task_view.task.head = (int)fmod(values_get(&result->metrics, "head") + ui->amount + heads, heads);
    return task_view_restart(ui);
}

static Status switch_model_layer(Ui *ui) {
    Task *task = &ui->task_view.task;
    const Result *result = outcome_cache_result(&ui->outcomes, task_key(task));
    const int layer = result ? (int)values_get(&result->metrics, "layer") : settings_int(&task->settings, "layer", -1);
    if (layer < 0) return STATUS_OK;
    const int layers = result ? (int)values_get(&result->metrics, "layers") : MOST_LAYERS;
    TRY(settings_set_integer(&task->settings, "layer", MAX(MIN(layer + ui->amount, layers - 1), 0), &ui->error));
    task->head = -1;
    return task_view_restart(ui);
}

static Status switch_layer(Ui *ui) {
    if (ui->task_view.task.token) return switch_model_layer(ui);
    Settings *settings = &ui->task_view.task.settings;
    Workload *workload = NULL;
    TRY(workload_open(settings, &workload, &ui->error));
    const WorkloadInfo *info = workload_info(workload);
    int place = ui->amount > 0 && ui->task_view.task.kind != TASK_DIVE ? -1 : 0; // from all layers, on to the first
    for (int i = 0; i < info->layer_count; i++)
        if (info->layer_numbers[i] == settings_int(settings, "layer", -1)) place = i;
    const int layer = info->layer_numbers[(place + ui->amount + info->layer_count) % info->layer_count];
    workload_close(workload);
    TRY(settings_set_integer(settings, "layer", layer, &ui->error));
    return task_view_restart(ui);
}

static Status explore_from(Ui *ui) {
    Settings settings = ui->task_view.task.settings;
    if (ui->task_view.task.token) settings_remove(&settings, "layer");
    TRY(explore_repeat(&ui->explore, &settings, &ui->error));
    TRY(explore_refresh(ui));
    return ui_show(ui, &EXPLORE_VIEW);
}

static const Action SIDE_ACTIONS[] = {
    {"next-head", "l|Right", "explain the next head", switch_head, 1, "←→ head"},
    {"previous-head", "h|Left", "explain the previous head", switch_head, -1},
    {"next-layer", "j|Down", "explain the next layer", switch_layer, 1, "↑↓ layer"},
    {"previous-layer", "k|Up", "explain the previous layer", switch_layer, -1},
    {0},
};

static const Action ACTIONS[] = {
    {"back", "Esc", "go back", back_out, .hint = "Esc back"},
    {"repeat", "x", "explore from these settings", explore_from, .hint = "x explore"},
    {0},
};

const View DIVE_VIEW = {
    .title = "Dive",
    .actions = ACTIONS,
    .side_actions = SIDE_ACTIONS,
    .draw = draw,
    .update = update,
    .panes_at = offsetof(Ui, task_view.pane_set),
};
