// A chart is data with labels. It is built from results, then drawn into a canvas or written for gnuplot.
#pragma once

#include "engine/base/arena.h"
#include "views/axis.h"
#include "views/palette.h"

typedef enum { CHART_LINES, CHART_BARS, CHART_HEATMAP } ChartKind;

typedef enum { TRACE_LINE, TRACE_DASHED, TRACE_POINTS, TRACE_DOTS, TRACE_SPIKES } TraceStyle;

typedef struct {
    double x, y;
    double error; // half the height of its error bar; 0 for none
    int64_t run;  // the newest run behind it; 0 if unknown
} Point;

// In a bar chart a trace is one layer of the stack: x is its length in the bar at row y.
typedef struct {
    const char *name;
    TraceStyle style;
    int colour; // for palette_trace
    int count;
    Point *points;
} Trace;

typedef enum { TILE_ABSENT, TILE_PENDING, TILE_FAILED, TILE_DONE } TileState;

typedef struct {
    TileState state;
    double value;
    int count;   // of runs in the mean
    int64_t run; // the newest of them
} Tile;

enum { MOST_TRACES = 24 };

// A zeroed one is empty. Bars and heatmaps name their rows on the y axis, from the top.
typedef struct {
    ChartKind kind;
    const char *title;
    const char *subject; // which data and settings it shows; may be NULL
    const char *note;    // how to read it; may be NULL
    const char *warning; // why it could mislead, which stands out wherever it is drawn; may be NULL
    bool generated;      // some of its data is
    Axis x, y;
    int trace_count;
    Trace traces[MOST_TRACES];
    const char *mark_name; // of an upright line at x = `mark`; NULL for none
    double mark;
    double longest_bar; // a longer one is drawn broken at this length; 0 for no limit
    Axis heat;          // what a tile's colour shows
    HeatScale scale;
    Tile *tiles; // [y.count, x.count]
    int run_count;
    int64_t *runs;
    Arena arena; // owns all that the chart points to, constants apart
} Chart;

// A place in a chart: a tile, a point of the trace `row`, or the layer `column` of a bar.
typedef struct {
    int column, row;
} ChartCursor;

#define SCOPED_CHART(name) SCOPED(chart_free) Chart name = {0}

// Adds an empty trace with room for `capacity` points, in the next colour.
Status chart_add_trace(Chart *chart, const char *name, TraceStyle style, int capacity, Trace **trace, Error *error);

// Adds a clause to the warning, in lower case and without a full stop. A lack of memory shows in the arena.
void chart_warn(Chart *chart, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Puts its points in order of x.
void trace_sort(Trace *trace);

// Sets the range of each axis from the data. Call it last, and again after changing an axis's `log`.
void chart_fit(Chart *chart);

// Fits a chart of lines to its data alone, so that shares no longer span all from 0 to 1. Times still start at 0.
void chart_fit_closely(Chart *chart);

Tile *chart_tile(const Chart *chart, int column, int row);
uint32_t chart_tile_colour(const Chart *chart, const Tile *tile);

// The tile's value in at most five characters.
Label chart_tile_label(const Chart *chart, const Tile *tile);

// The length of a bar's first `layers` layers.
double chart_bar_length(const Chart *chart, int row, int layers);

// The same, but no longer than `longest_bar`.
double chart_bar_drawn(const Chart *chart, int row, int layers);

// Moves the cursor and keeps it on the data.
ChartCursor chart_move(const Chart *chart, ChartCursor cursor, int columns, int rows);

// The values under the cursor, in words.
Label chart_read(const Chart *chart, ChartCursor cursor);

void chart_free(Chart *chart);
