// The drawer of each chart kind, and what they share. Others call draw_chart.
#pragma once

#include "views/terminal/draw.h"

void draw_lines(Area area, const Chart *chart, const ChartCursor *cursor);
void draw_bars(Area area, const Chart *chart, const ChartCursor *cursor);
void draw_heatmap(Area area, const Chart *chart, const ChartCursor *cursor);

Style trace_style(const Trace *trace);

// The width of the longest of an axis's names.
int widest_name(const Axis *axis);
