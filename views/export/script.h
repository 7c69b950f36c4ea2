// What the parts of the gnuplot writer share.
#pragma once

#include "views/export/gnuplot.h"

// Lengths are in inches. The writer lays the figure out itself, because gnuplot lets labels run into each other.
typedef struct {
    FILE *file;
    const Chart *chart;
    double width, height;
    double font;                     // in points
    double letter, line;             // the width of a digit and the height of a line
    double left, right, top, bottom; // margins around the plot
    double legend_top;
    double marker;   // gnuplot's pointsize
    bool may_shrink; // in height
} Script;

// Writes a string literal that gnuplot takes as plain text. The label of a tick is also a format.
void script_string(const Script *script, const char *text, bool is_format);

// Widens the margins by what the axes and the legend need.
void script_lay_out(Script *script);
void script_write_axes(const Script *script);

// The end of a trace's clause in the plot command, which gives it its place in the legend.
void script_write_entry(const Script *script, int trace);

// The data and the plot command.
void script_write_plot(const Script *script);
