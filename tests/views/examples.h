// Made-up results with round numbers, and a way to read a canvas, for the tests of charts and screens.
#pragma once

#include "views/runs.h"
#include "views/terminal/canvas.h"

// `settings` reads "bits=64 budget=2%" and `values` reads "mass=0.9 step_us=60". It lasts until examples_free.
Result *example_run(const char *settings, const char *values);

// With stages and both residual series.
Result *example_full_run(const char *settings, const char *values);

// All that were made since the last examples_free.
Runs example_runs(void);

// A cmocka teardown.
int examples_free(void **state);

// What the canvas shows, without colours. It lasts until the next call.
const char *canvas_text(const Canvas *canvas);
