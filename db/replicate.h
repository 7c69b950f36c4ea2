// Makes a large database of a small one, for benchmarks.
#pragma once

#include "db/store.h"

// Copies the runs repeatedly, without their series, until there are `total`. The copies' origin is "copy".
Status store_replicate(Store *store, int64_t total, Error *error);
