// The methods paragraph. Each sentence comes from what the runs recorded, and is left out if they recorded nothing.
#pragma once

#include <stdio.h>

#include "views/runs.h"

// One paragraph of plain text on how the runs were made: data, hardware, versions, seeds and samples.
void write_methods(FILE *file, Runs runs);
