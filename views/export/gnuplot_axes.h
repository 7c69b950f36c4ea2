// The margins, ticks, titles and legend around a plot.
#pragma once

#include "views/export/script.h"

// Widens the margins by what the axes and the legend need.
void script_lay_out(Script *script);
void script_write_axes(const Script *script);

// The end of a trace's clause in the plot command, which gives it its place in the legend.
void script_write_entry(const Script *script, int trace);
