// The interface without its terminal: keys and named actions go in, and a canvas comes out. Tests drive it directly.
#pragma once

#include "app/tui/action.h"
#include "app/tui/browser.h"
#include "app/tui/choices.h"
#include "app/tui/compare.h"
#include "app/tui/dive.h"
#include "app/tui/explore.h"
#include "app/tui/outcome_cache.h"
#include "app/tui/overlay.h"
#include "app/tui/screens.h"
#include "app/tui/study_view.h"
#include "views/export/export.h"

struct Ui {
    Worker *worker;
    Store *store; // this thread's own connection
    OutcomeCache outcomes;
    bool paused; // the user cancelled the work, and has asked for none since

    const View *view;
    Explore explore;
    Browser browser;
    Compare compare;
    TaskView task_view;
    LineEditor editor;
    Overlay overlay;

    const char *argument; // of the action that is running
    int amount;           // from its row
    Error error;          // where it describes a failure
    Error message;        // stands until the next key
    Style tone;

    HeatScale palette;
    FigureSize figure_size;
    Drawing drawing;
    bool quitting;
};

// On failure there is still a Ui to destroy, or NULL.
Status ui_create(const Settings *given, const char *db_path, BackendOpener *open_cuda, Ui **created, Error *error);
void ui_destroy(Ui *ui);

// A key by the name that terminal_key gives it.
void ui_key(Ui *ui, const char *key);

// Runs a line such as "set budget 4%". An action that needs an argument and has none asks for it.
Status ui_command(Ui *ui, const char *line);

// Takes in what the worker and other processes have done. True if there is something new to draw.
bool ui_update(Ui *ui);

// How many milliseconds may pass before ui_update is due without any event; -1 for any number.
int ui_timeout_ms(const Ui *ui);

void ui_draw(Ui *ui, Canvas *canvas);

// Call it when the drawing's descriptor is readable.
void ui_finish_figure(Ui *ui);

// For the screens.

Status ui_show(Ui *ui, const View *view);
void ui_say(Ui *ui, Style tone, const char *format, ...) __attribute__((format(printf, 3, 4)));

// Hands the worker what the screens want and the outcome cache lacks.
Status ui_submit(Ui *ui);

// NULL on a screen without charts.
PaneSet *ui_pane_set(const Ui *ui);
