// Explore on a whole model. Its runs are slow, so the most telling come first: the setting itself, its speed, KL
// against the budget beside exact top-k, and then the needle map.
#include <string.h>

#include "app/tui/ui.h"
#include "engine/base/numbers.h"
#include "engine/workloads/model_source.h"
#include "views/model/throughput.h"
#include "views/terminal/passage.h"

enum { MOST_NEEDLE_LENGTHS = 3, SHORTEST_NEEDLE_PROMPT = 512 };

Status model_plan_main(Explore *explore, Error *error) {
    TaskPlan *plan = &explore->plan;
    const Task shown = {.kind = TASK_RUN, .settings = explore->settings, .origin = ORIGIN_MAIN};
    TRY(explore_plan_task(plan, ROLE_PREVIEW, &shown, error));
    TRY(explore_plan_task(plan, ROLE_MAIN, &shown, error));
    if (!explore->prompt_keys) return STATUS_OK;
    Task timed = {.kind = TASK_RUN, .origin = ORIGIN_MAIN};
    TRY(model_timing_settings(&explore->settings, explore->prompt_keys, &timed.settings, error));
    return explore_plan_task(plan, ROLE_SPEED, &timed, error);
}

// The needle task in hand, or else the plainest one, at lengths that halve from the prompt's own.
static Status plan_needles(Explore *explore, Error *error) {
    static const char *const DEPTHS[] = {"0%", "25%", "50%", "75%", "100%"};
    TaskPlan *plan = &explore->plan;
    Task task = {.kind = TASK_SCORE, .settings = explore->settings, .origin = ORIGIN_DETAIL};
    if (!explore_value(explore, "depth"))
        for (const Param *row = MODEL_PARAMS; row->name; row++)
            if (param_word_index("device|dtype", row->name) < 0) settings_remove(&task.settings, row->name);
    plan->tile_x = "keys";
    plan->tile_y = "depth";
    const int longest = 1 << ilogb(explore->prompt_keys);
    for (int halvings = MOST_NEEDLE_LENGTHS - 1; halvings >= 0; halvings--) {
        if (halvings && longest >> halvings < SHORTEST_NEEDLE_PROMPT) continue;
        TRY(settings_set_integer(&task.settings, "keys", longest >> halvings, error));
        for (int i = 0; i < COUNT_OF(DEPTHS); i++) {
            TRY(settings_set(&task.settings, "depth", DEPTHS[i], error));
            TRY(explore_plan_task(plan, ROLE_TILE, &task, error));
        }
    }
    return STATUS_OK;
}

Status model_plan_rest(Explore *explore, Error *error) {
    Settings exact = explore->settings;
    settings_remove(&exact, "by-layer");
    TRY(settings_set(&exact, "method", "topk", error));
    if (strcmp(explore->plan.swept, "budget") == 0) TRY(explore_plan_curve(explore, &exact, error));
    return explore->prompt_keys ? plan_needles(explore, error) : STATUS_OK;
}

static const TaskOutcome *find_speed(Ui *ui) {
    const TaskPlan *plan = &ui->explore.plan;
    for (const PlannedTask *planned = plan->tasks; planned < plan->tasks + plan->count; planned++)
        if (planned->role == ROLE_SPEED) return outcome_cache_find(&ui->outcomes, planned->key);
    return NULL;
}

// The result pane shows the speed too, as if the two runs were one.
static void show_speed(Ui *ui, Pane *pane) {
    static const char *const SHOWN[] = {"tokens_per_second", "speedup", "spread"};
    Explore *explore = &ui->explore;
    const TaskOutcome *speed = find_speed(ui);
    explore->timed = speed != NULL;
    if (!speed) {
        pane_wait(pane);
        return;
    }
    SCOPED_CHART(chart);
    Error error = speed->error;
    pane_take(pane, &chart,
              speed->status == STATUS_OK ? chart_token_rate(&speed->result, &chart, &error) : speed->status, &error);
    for (int i = 0; i < COUNT_OF(SHOWN); i++)
        values_set_if_known(&explore->shown.timings, SHOWN[i], values_get(&speed->result.timings, SHOWN[i]));
}

void model_show(Ui *ui) {
    Explore *explore = &ui->explore;
    PaneSet *pane_set = &explore->pane_set;
    const Result *shown = &explore->shown;
    if (!*explore->series && run_has_text(shown))
        pane_take_replies(&pane_set->panes[PANE_SERIES], (Runs){1, &shown}, pane_set->focus == PANE_SERIES);
    pane_set->panes[PANE_SERIES].enter = "explains this token";
    show_speed(ui, &pane_set->panes[PANE_LATENCY]);
}
