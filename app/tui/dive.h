// Dive: why a needle, a head or a screening came out as it did. It runs again, so it needs the workload.
#pragma once

#include "app/tui/task_view.h"

// Dives into the layer and head under the cursor of `pane`, or else the weakest of `run`. Either may be NULL.
Status dive_open(Ui *ui, const Settings *settings, const Result *run, const Pane *pane);

// Dives into the token under the cursor of `pane` if that shows the run's tokens, or else into its worst. Either may be
// NULL.
Status dive_into_model(Ui *ui, const Result *run, const Pane *pane);

// The finding in words, and the numbers behind it. `token` is a model's, or 0.
void dive_describe(const Result *result, int token, Area area);
