// What a table of runs needs beyond finding them.
#pragma once

#include "db/store.h"

// Orders runs by a parameter, fact, metric or timing, or by "id". Runs without it come last.
Status store_sort(Store *store, const char *name, bool ascending, RunIds *runs, Error *error);

// For a thread that a user waits on: it retries a locked database every millisecond, and gives up after 3 seconds.
void store_shorten_timeout(Store *store);

// A number that changes whenever another connection has written.
Status store_version(Store *store, int64_t *version, Error *error);
