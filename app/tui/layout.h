// Computes where the parts of a screen go, from the terminal's size alone. A part that does not fit gets an empty
// rectangle.
#pragma once

#include "views/terminal/canvas.h"

enum { MOST_PANES = 4, SIDE = -1 };

typedef struct {
    Rect header, body, help, status, hints;
} Frame;

Frame layout_frame(int width, int height);

// A body of one side pane and some charts.
typedef struct {
    int side_width; // if that leaves a chart no room, one pane shows at a time
    int charts;
    int front; // the chart to show if there is room for only one
    bool side_focused, zoomed;
} Arrangement;

typedef struct {
    Rect side, charts[MOST_PANES];
    bool tabbed; // some charts are hidden
} Panes;

Panes layout_panes(int width, int height, const Arrangement *arrangement);

// The first of `count` rows to show in `height` lines, moved from `first` just enough to show the row `chosen`.
int layout_scroll(int first, int chosen, int count, int height);
