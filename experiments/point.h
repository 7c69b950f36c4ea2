// A point is what was asked for: resolved settings, the state of the files that they name, the method's revision and
// the device. Runs carry it as the fact "point", which is how a sweep knows what it need not run again.
#pragma once

#include "db/store.h"

typedef struct {
    char text[24];
} PointId;

// `salt` is whatever else sets the run apart, such as the device. The value of "backend" is left to it.
PointId point_id(const Settings *resolved, const char *salt);

// Folds the size and time of a file, or of a folder's files, into a hash.
uint64_t point_hash_files(uint64_t hash, const char *path);

// Loads the newest run whose `fact` is this id. If there is none, the result's id stays 0.
Status point_find(Store *store, const char *fact, PointId id, Result *result, Error *error);
