// For the commands that open a workload without running it.
#pragma once

#include "app/cli/command.h"

// Opens the first operand. `own` receives the source's parameters with their defaults, and those of `shared`, such as
// "layer|queries", that were given. Any other parameter is refused.
Status source_open(const Arguments *arguments, const char *shared, Settings *own, Workload **workload, Error *error);
