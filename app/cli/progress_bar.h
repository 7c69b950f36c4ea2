// A bar with the time left, on standard error. It shows only on a terminal, and only once work has taken a moment.
#pragma once

#include "engine/base/progress.h"

typedef struct {
    Progress progress; // for the engine, within a run
    int done, total;   // runs
    int skipped;       // those of the done ones that took no time
    double started, drawn;
    bool is_shown;
} ProgressBar;

#define SCOPED_PROGRESS_BAR(name, runs)                                                                                \
    SCOPED(progress_bar_clear) ProgressBar name;                                                                       \
    progress_bar_start(&(name), (runs))

void progress_bar_start(ProgressBar *bar, int total);
void progress_bar_advance(ProgressBar *bar, bool was_skipped);

// Where there is no terminal to draw on, as in a log file, writes a line about the run that was just counted.
void progress_bar_log(const ProgressBar *bar, const char *description);

// Call it before printing anything.
void progress_bar_clear(ProgressBar *bar);
