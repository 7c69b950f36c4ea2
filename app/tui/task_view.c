#include "app/tui/ui.h"
#include "engine/base/numbers.h"

enum { SIDE_WIDTH = 44 };

Status task_view_open(Ui *ui, const View *view) {
    pane_set_free(&ui->task_view.pane_set);
    ui->task_view.pane_set = (PaneSet){.focus = SIDE};
    ui->task_view.task.inputs = point_hash_inputs(0, &ui->task_view.task.settings);
    ui->task_view.opener = ui->view;
    view->update(ui);
    return ui_show(ui, view);
}

Status task_view_restart(Ui *ui) {
    ui->view->update(ui);
    return ui_submit(ui);
}

const TaskOutcome *task_view_collect(Ui *ui) {
    PaneSet *pane_set = &ui->task_view.pane_set;
    const TaskOutcome *outcome = outcome_cache_find(&ui->outcomes, task_key(&ui->task_view.task));
    for (int i = 0; i < pane_set->count; i++) pane_set->panes[i].stale = true;
    if (!outcome) return NULL;
    pane_set_free(pane_set);
    pane_set->count = 0;
    return outcome;
}

const TaskOutcome *task_view_draw(Ui *ui, Area body, const char *title, Area *inside) {
    PaneSet *pane_set = &ui->task_view.pane_set;
    const TaskOutcome *outcome = outcome_cache_find(&ui->outcomes, task_key(&ui->task_view.task));
    *inside = area_frame(pane_set_draw(pane_set, body, MIN(SIDE_WIDTH, body.width / 2), ui->palette), title,
                         pane_set->focus == SIDE);
    if (outcome && outcome->status == STATUS_OK) return outcome;
    area_paragraph(*inside, 0, outcome ? BAD : MUTED, outcome ? outcome->error.message : "Working…");
    return NULL;
}
