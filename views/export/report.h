// A folder with index.html and report.md, which hold the same: a verdict, up to six figures for it, and an appendix
// with a figure of each kind that the runs allow. Each figure comes with its data and its script.
#pragma once

#include "views/export/export.h"
#include "views/verdict/verdict.h"

// Makes the folder if need be. If gnuplot is missing or fails it still writes the rest, and then fails.
Status export_report(Runs runs, const Verdict *verdict, const char *folder, Error *error);
