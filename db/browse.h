// What a table of runs needs beyond finding them.
#pragma once

#include "db/store.h"

// Orders runs by a parameter, fact, metric or timing, or by "id". Runs without it come last.
Status store_sort(Store *store, const char *name, bool ascending, RunIds *runs, Error *error);

// Makes the connection give up on a locked database after this long, for a thread that must not hang.
void store_set_patience(Store *store, int milliseconds);

// A number that changes whenever another connection has written.
Status store_version(Store *store, int64_t *version, Error *error);
