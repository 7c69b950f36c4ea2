// Charts and tables as files. The path's extension picks the format.
#pragma once

#include <sys/types.h>

#include "engine/workloads/formats/pending_file.h"
#include "views/export/gnuplot.h"
#include "views/table.h"

#define FIGURE_ENDINGS ".pdf|.svg|.png"
#define TABLE_ENDINGS ".csv|.md|.tex"

// For NAME.pdf, NAME.svg or NAME.png, writes NAME.csv and NAME.gp and has gnuplot draw the figure. Without gnuplot it
// leaves those two and fails with STATUS_FAILED. For .csv, .md or .tex, writes the chart's data as a table.
Status export_chart(const Chart *chart, const char *path, FigureSize size, Error *error);

// To .csv, .md or .tex.
Status export_table(const Table *table, const char *path, Error *error);
Status export_table_format(const char *path, TableFormat *format, Error *error);

// Whether export_chart draws a figure for this path.
bool export_is_figure(const char *path);

// export_chart in two halves, so that the caller can carry on while gnuplot draws. A zeroed one is idle.
typedef struct {
    pid_t child;
    FILE *messages;
    PendingFile figure;
    char script[PATH_MAX];
} Drawing;

Status drawing_start(Drawing *drawing, const Chart *chart, const char *path, FigureSize size, Error *error);

// Becomes readable when gnuplot ends. -1 while idle.
int drawing_descriptor(const Drawing *drawing);

// Waits for gnuplot and gives the figure its name. Does nothing while idle.
Status drawing_finish(Drawing *drawing, Error *error);
