// Lists such as "residual|drift_mass", of what a chart could show.
#pragma once

#include <stddef.h>

#include "engine/base/result.h"

// Appends the run's series that have a third coordinate, or those that have none.
void list_series(const Result *run, bool grouped, char *words, size_t size);

// Moves `name` on to the next word, and from the last to the first. A name that is not in the list counts as the first.
void cycle_word(const char *words, char name[NAME_SIZE]);
