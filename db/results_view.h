// The SQL view "results", for people who query the database themselves: a row for each run, and a column for each
// common setting and for every metric and timing.
#pragma once

#include "db/store.h"

// Whether the view has every column that this version gives it. It may have more, from a later one.
bool results_view_is_current(Store *store);

// Makes the view, in place of any that is there. Call it within a transaction.
Status results_view_create(Store *store, Error *error);
