// A folder with report.md, a figure of each kind that the runs allow, and their data and scripts.
#pragma once

#include "views/export/export.h"

// Makes the folder if need be. If gnuplot is missing or fails it still writes the rest, and then fails.
Status export_report(Runs runs, const char *folder, Error *error);
