#include "app/tui/ui.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { MILLISECONDS_BETWEEN_LOOKS = 1000 }; // at the database, while Runs is showing

Status ui_create(const Settings *given, const char *db_path, BackendOpener *open_cuda, Ui **created, Error *error) {
    Ui *ui = *created = calloc(1, sizeof *ui);
    if (!ui) return FAIL(error, STATUS_FAILED, "out of memory");
    ui->view = &EXPLORE_VIEW;
    ui->palette = SCALE_FIELD;
    TRY(explore_open(&ui->explore, given, error));
    TRY(store_open(db_path, &ui->store, error));
    store_shorten_timeout(ui->store);
    TRY(worker_start(db_path, open_cuda, &ui->worker, error));
    const Status status = explore_refresh(ui);
    if (status != STATUS_OK) *error = ui->error;
    return status;
}

void ui_destroy(Ui *ui) {
    if (!ui) return;
    drawing_finish(&ui->drawing, &ui->error);
    worker_stop(ui->worker);
    store_close(ui->store);
    outcome_cache_clear(&ui->outcomes);
    explore_close(&ui->explore);
    browser_close(&ui->browser);
    compare_close(&ui->compare);
    pane_set_free(&ui->task_view.pane_set);
    line_editor_close(&ui->editor);
    free(ui);
}

void ui_say(Ui *ui, Style tone, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(ui->message.message, sizeof ui->message.message, format, arguments);
    va_end(arguments);
    ui->tone = tone;
}

static void report(Ui *ui, Status status) {
    if (status != STATUS_OK) ui_say(ui, BAD, "%s", ui->error.message);
}

// The prompt stays open if its text is refused, so that a slip need not be typed again.
static Status submit_line(Ui *ui) {
    const Action *action = ui->editor.action;
    char text[PATH_MAX];
    memcpy(text, ui->editor.text, sizeof text);
    TRY(action_run(ui, action, text));
    if (ui->editor.action == action) line_editor_close(&ui->editor); // unless the action asked something in turn
    return STATUS_OK;
}

void ui_key(Ui *ui, const char *key) {
    *ui->message.message = '\0';
    if (ui->overlay.kind != OVERLAY_NONE) {
        overlay_key(&ui->overlay, key);
    } else if (ui->editor.action) {
        if (strcmp(key, "Esc") == 0)
            line_editor_close(&ui->editor);
        else if (line_editor_key(&ui->editor, ui, key))
            report(ui, submit_line(ui));
    } else {
        const Action *action = action_for_key(ui, key);
        if (action) report(ui, action_run(ui, action, NULL));
    }
}

Status ui_show(Ui *ui, const View *view) {
    if (view->enter) TRY(view->enter(ui));
    const bool leaves_task_view = ui->view->update != NULL;
    ui->view = view;
    return leaves_task_view || view->update ? ui_submit(ui) : STATUS_OK;
}

PaneSet *ui_pane_set(const Ui *ui) {
    return ui->view->panes_at ? (PaneSet *)((const char *)ui + ui->view->panes_at) : NULL;
}

Status ui_submit(Ui *ui) {
    const Task *tasks[MOST_PLANNED_TASKS + 1];
    const TaskPlan *plan = &ui->explore.plan;
    int count = 0;
    if (ui->view->update && !outcome_cache_find(&ui->outcomes, task_key(&ui->task_view.task)))
        tasks[count++] = &ui->task_view.task;
    for (int i = 0; i < plan->count && !ui->paused; i++)
        if (!outcome_cache_find(&ui->outcomes, plan->tasks[i].key)) tasks[count++] = &plan->tasks[i].task;
    return worker_submit(ui->worker, tasks, count, &ui->error);
}

bool ui_update(Ui *ui) {
    bool changed = false;
    for (TaskOutcome *outcome = NULL; (outcome = worker_take(ui->worker)); changed = true)
        outcome_cache_add(&ui->outcomes, outcome);
    if (changed) report(ui, explore_update(ui));
    if (changed && ui->view->update) ui->view->update(ui);
    if (ui->view == &BROWSER_VIEW) report(ui, browser_follow(ui, &changed));
    return changed;
}

int ui_timeout_ms(const Ui *ui) {
    return ui->view == &BROWSER_VIEW ? MILLISECONDS_BETWEEN_LOOKS : -1;
}
