// Charts in character cells.
#pragma once

#include "views/chart.h"
#include "views/terminal/canvas.h"

// Draws all but the title, subject and note. `cursor` may be NULL.
void draw_chart(Area area, const Chart *chart, const ChartCursor *cursor);

// Prints the chart with its title, subject and note, `width` cells wide.
Status draw_to_file(FILE *file, const Chart *chart, int width, Look look, Error *error);
