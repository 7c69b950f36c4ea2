// A selection that was made elsewhere has a cost that no run can measure. The user declares it, or the run says that it
// is left out.
#pragma once

#include "engine/base/result.h"

// Adds --selection-us to a sparse layer's timed step, as a stage of its own.
void declared_cost_add_time(const Settings *params, Result *layer);

// Sets the fact "omits" if a cost that the run shows leaves the selection out.
Status declared_cost_mark(Result *run, Error *error);
