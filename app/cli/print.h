// Results on standard output, for people or as JSON.
#pragma once

#include "app/cli/command.h"
#include "db/run_list.h"
#include "views/chart.h"
#include "views/runs.h"

// A line of a label and a text, which may be the user's.
void print_field(const char *label, const char *format, ...) __attribute__((format(printf, 2, 3)));

// The same with the text broken into lines. With NULL for a label, the text takes the whole width.
void print_paragraph(const char *label, const char *text);

// One run in full, or one object under --json.
void print_run(const Arguments *arguments, const Result *result);

// A table, or an array under --json.
Status print_runs(const Arguments *arguments, Runs runs, Error *error);

Status print_chart(const Chart *chart, Error *error);

// Draws a figure of views/figures.h with its default axes, from those of the runs that have it.
Status print_figure(const char *name, Runs runs, Error *error);
