// Finding and running actions, and those that work on every screen.
#include <string.h>

#include "app/tui/ui.h"

int action_tables(const Ui *ui, const Action *tables[MOST_TABLES]) {
    const PaneSet *pane_set = ui_pane_set(ui);
    const Action *focused = pane_set && pane_set->focus != SIDE ? CURSOR_ACTIONS : ui->view->side_actions;
    int count = 0;
    if (focused) tables[count++] = focused;
    tables[count++] = ui->view->actions;
    if (pane_set) tables[count++] = PANE_ACTIONS;
    tables[count++] = GLOBAL_ACTIONS;
    return count;
}

static const Action *find(const Ui *ui, const char *text, bool by_key) {
    const Action *tables[MOST_TABLES];
    const int count = action_tables(ui, tables);
    for (int i = 0; i < count; i++)
        for (const Action *action = tables[i]; action->name; action++)
            if (param_word_index(by_key ? action->keys : action->name, text) >= 0) return action;
    return NULL;
}

const Action *action_for_key(const Ui *ui, const char *key) {
    return find(ui, key, true);
}

const Action *action_named(const Ui *ui, const char *name) {
    return find(ui, name, false);
}

Status action_run(Ui *ui, const Action *action, const char *argument) {
    ui->argument = argument;
    ui->amount = action->amount;
    if (!action->ask && argument) return FAIL(&ui->error, STATUS_BAD_INPUT, "'%s' takes no argument", action->name);
    if (!action->ask || argument) return action->run(ui);
    line_editor_close(&ui->editor);
    ui->editor.help = action->help;
    TRY(action->ask(ui, &ui->editor));
    ui->editor.action = action;
    line_editor_refresh(&ui->editor, ui);
    return STATUS_OK;
}

Status ui_command(Ui *ui, const char *line) {
    line += strspn(line, " ");
    const size_t length = strcspn(line, " ");
    const Label name = label_of("%.*s", (int)length, line);
    const char *argument = line + length + strspn(line + length, " ");
    const Action *action = action_named(ui, name.text);
    if (action) return action_run(ui, action, *argument ? argument : NULL);
    return length ? FAIL(&ui->error, STATUS_BAD_INPUT, "there is no action '%s' here", name.text) : STATUS_OK;
}

static Status run_line(Ui *ui) {
    return ui_command(ui, ui->argument);
}

static void offer_actions(const Ui *ui, LineEditor *editor) {
    const Action *tables[MOST_TABLES];
    const int count = action_tables(ui, tables);
    for (int i = 0; i < count; i++)
        for (const Action *action = tables[i]; action->name; action++)
            if (action_named(ui, action->name) == action) line_editor_offer(editor, action->name, action->help);
}

static Status ask_line(Ui *ui, LineEditor *editor) {
    (void)ui;
    editor->label = label_of("action");
    editor->complete = offer_actions;
    return STATUS_OK;
}

static Status show_view(Ui *ui) {
    return ui_show(ui, SCREENS[ui->amount - 1]);
}

// Backs out by one level at each call: out of a zoom, then a chart, then a screen, and at last it cancels the running
// work.
Status back_out(Ui *ui) {
    PaneSet *pane_set = ui_pane_set(ui);
    if (pane_set && pane_set->zoomed) {
        pane_set->zoomed = false;
    } else if (ui->view->update) {
        return ui_show(ui, ui->task_view.opener);
    } else if (pane_set && pane_set->focus != SIDE) {
        pane_set_focus(pane_set, SIDE);
    } else if (ui->view->parent) {
        return ui_show(ui, ui->view->parent);
    } else if (worker_state(ui->worker).busy) {
        ui->paused = true;
        return ui_submit(ui);
    }
    return STATUS_OK;
}

static Status quit(Ui *ui) {
    ui->quitting = true;
    return STATUS_OK;
}

#define ADDRESS_OF_VIEW(view, ...) &(view),
const View *const SCREENS[] = {EACH_TAB(ADDRESS_OF_VIEW) EACH_TASK_VIEW(ADDRESS_OF_VIEW) NULL};

#define ACTION_OF_TAB(view, number, name, help) {name, #number, help, show_view, number},
// clang-format off
const Action GLOBAL_ACTIONS[] = {
    EACH_TAB(ACTION_OF_TAB)
    {"back", "Esc", "back out, or cancel the work", back_out},
    {"action", ":", "run any action by its name", run_line, .ask = ask_line},
    {"help", "?", "list the keys", overlay_show_help},
    {"quit", "q", "quit; finished runs are stored", quit},
    {0},
};
// clang-format on
