// Charts as gnuplot scripts that need no other file.
#pragma once

#include <stdio.h>

#include "views/chart.h"

typedef enum { FIGURE_PDF, FIGURE_SVG, FIGURE_PNG } FigureFormat;

// One column of a two-column paper, its full width, or a 16:9 slide.
typedef enum { SIZE_COLUMN, SIZE_PAGE, SIZE_SLIDE, SIZE_COUNT } FigureSize;

#define FIGURE_SIZES "column|page|slide"

// The script draws into `file_name` in the current folder, or to standard output if the variable to_stdout is set.
void gnuplot_write(FILE *file, const Chart *chart, FigureFormat format, FigureSize size, const char *file_name);
