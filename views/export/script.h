// What the parts of the gnuplot writer share.
#pragma once

#include <stdio.h>

#include "views/chart.h"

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
