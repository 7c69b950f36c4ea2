// Explains one of a model's scored tokens, by replaying a capture of its prompt under the same setting. The capture is
// of the model's own attention, so what one layer loses does not reach the next, as it does in the model's run.
#pragma once

#include "experiments/workbench.h"

// The focus's query is the token. Unless the settings name a "layer", it takes the one whose missed keys weigh most.
// The result is that of engine/replay/explain.h, with the model's settings and its number of "layers".
Status model_dive(Workbench *workbench, const Settings *given, Focus focus, const Progress *progress, Result *result,
                  Error *error);
