// The charts of a screen, beside one pane of the screen's own: their focus, zoom, cursors and scales.
#pragma once

#include "app/tui/layout.h"
#include "db/run_list.h"
#include "views/chart.h"
#include "views/runs.h"

// Draws a run's text. `cursor` is the point of the chart that is chosen, or -1.
typedef void TextDrawer(Area area, const Result *run, int cursor);

typedef struct {
    const char *tab;     // a word for it, where only one chart fits
    const char *enter;   // what Enter does at the cursor; may be NULL
    Chart chart;         // without a title while there is none
    Error absence;       // why there is none
    bool stale;          // it shows earlier settings
    bool flip_x, flip_y; // between linear and log
    ChartCursor cursor;
    // If it is set, text stands in for the chart, whose points it spells out. Each line of the chart has a run here.
    TextDrawer *draw_text;
    const char *text_title;
    RunList texts;
} Pane;

typedef struct {
    Pane panes[MOST_PANES];
    int count;
    int focus; // a pane, or SIDE
    int front; // the pane that had the focus last
    bool zoomed;
} PaneSet;

// Takes over a chart that was built with `status`, or else keeps the reason.
void pane_take(Pane *pane, Chart *chart, Status status, const Error *error);
void pane_clear(Pane *pane, const char *reason);

// Greys out the chart until a new one comes.
void pane_wait(Pane *pane);

// Shows the text of runs in place of their series, which still gives the cursor its values and can be exported.
void pane_take_text(Pane *pane, Runs runs, const char *series, const char *title, TextDrawer *draw_text);

// The same for a model's replies. Until the pane has the focus, its cursor waits on the token with the highest KL.
void pane_take_replies(Pane *pane, Runs runs, bool has_focus);

// Adds a pane for a chart that was built with `status`, unless that failed. Leaves the chart empty either way.
void pane_set_offer(PaneSet *pane_set, const char *tab, Chart *chart, Status status);

// Keeps the focus on a pane that exists, after their number has changed.
void pane_set_settle(PaneSet *pane_set);

// NULL if the side pane has the focus.
Pane *pane_set_focused(PaneSet *pane_set);
void pane_set_focus(PaneSet *pane_set, int focus);

// Draws the charts, and returns the area for the side pane. `palette` colours maps of shares.
Area pane_set_draw(PaneSet *pane_set, Area body, int side_width, HeatScale palette);
void pane_set_free(PaneSet *pane_set);
