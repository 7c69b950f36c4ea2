// The workbench's second runner, for the source model:NAME. It checks a run's values and its method against the
// catalog, and leaves the prompt to Python: which parameters a task takes, their defaults, and the run itself.
#pragma once

#include "experiments/sweep.h"

// As workbench_identify. Where the settings stand for several prompts, such as all the rows of a file, it is the first.
Status model_identify(Workbench *workbench, const Settings *given, Settings *resolved, PointId *id, Error *error);

// As engine_run. The result also gets its fact "point". `options` may be NULL.
Status model_run(Workbench *workbench, const Settings *given, const RunOptions *options, Result *result, Error *error);

// Records the settings' prompt as a workload, whose evaluated queries predict the first `tokens` scored tokens.
Status model_write_capture(Workbench *workbench, const Settings *given, int tokens, const char *path,
                           const Progress *progress, int *prompt_keys, Error *error);

// As sweep_add. The runs of one prompt are neighbours, so they share its prefill. Files of prompts are checked here.
Status model_add_to_sweep(Sweep *sweep, Workbench *workbench, const char *source, const Settings *lists, Error *error);
