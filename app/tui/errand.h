// An errand is one task with a screen of its own, such as a dive. Its task goes before Explore's while the screen
// shows, and Esc leads back to where it was opened.
#pragma once

#include "app/tui/action.h"
#include "experiments/worker.h"

typedef struct {
    const Screen *opener;
    Task task;
    Deck deck;
} Errand;

// Both follow a change of the task.
Status errand_open(Ui *ui, const Screen *screen);
Status errand_restart(Ui *ui);

// The outcome, with the deck emptied for its charts; or NULL, with the old charts marked stale.
const TaskOutcome *errand_collect(Ui *ui);

// Draws the charts and a side pane. Returns the outcome if there is a sound one for the caller to describe `inside`.
const TaskOutcome *errand_draw(Ui *ui, Area body, const char *title, Area *inside);
