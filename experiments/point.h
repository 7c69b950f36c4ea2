// A point is a run's identity: its resolved settings, the state of the files that they name, the method's revision and
// the device. Runs carry it as the fact "point", which is how a sweep knows what it need not run again.
//
// Take it before the files are read. A file never returns to an earlier state, so if one is replaced in between, the
// run is merely not found again. Taken afterwards, it would pass old numbers off as the new file's.
#pragma once

#include "db/store.h"

typedef struct {
    char text[24];
} PointId;

// `salt` is whatever else sets the run apart, such as the device. The value of "backend" is left to it.
PointId point_id(const Settings *resolved, const char *salt);

// Folds in the state of all the files that the settings name.
uint64_t point_hash_inputs(uint64_t hash, const Settings *settings);

// Loads the newest run whose `fact` is this id. If there is none, the result's id stays 0.
Status point_find(Store *store, const char *fact, PointId id, Result *result, Error *error);
