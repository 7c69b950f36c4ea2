// A task view is one task with a screen of its own, such as a dive. Its task goes before Explore's while the screen
// shows, and Esc leads back to where it was opened.
#pragma once

#include "app/tui/action.h"
#include "experiments/worker.h"

typedef struct {
    const View *opener;
    Task task;
    PaneSet pane_set;
} TaskView;

// Both follow a change of the task.
Status task_view_open(Ui *ui, const View *view);
Status task_view_restart(Ui *ui);

// The outcome, with its panes emptied for its charts; or NULL, with the old charts marked stale.
const TaskOutcome *task_view_collect(Ui *ui);

// Draws the charts and a side pane. Returns the outcome if there is a sound one for the caller to describe `inside`.
const TaskOutcome *task_view_draw(Ui *ui, Area body, const char *title, Area *inside);
