// The run database. A Store is one connection, for one thread at a time; many may share a file.
#pragma once

#include "engine/base/result.h"

typedef struct Store Store;

// Opens `path`, or with NULL $KEYSIEVE_DB, or else keysieve/runs.db under the XDG data folder. Creates it if need be.
Status store_open(const char *path, Store **store, Error *error);
const char *store_path(const Store *store);
void store_close(Store *store);

// Writes a run whole or not at all, and sets its id and time.
Status store_save(Store *store, Result *result, Error *error);

// STATUS_BAD_INPUT if there is no such run.
Status store_load(Store *store, int64_t id, Result *result, Error *error);

typedef struct {
    int count;
    int64_t *ids;
} RunIds;

typedef struct {
    // All must hold. A filter is a name, one of = != < <= > >= ~ (contains), and a value: "recall>0.9", "bits=32,64".
    // The name is that of a parameter, fact, metric or timing, or "id", "tag" or "note".
    const char *const *filters;
    int filter_count;
    int limit; // 0 for all
} RunQuery;

// The matching runs, newest first, in memory of `arena`.
Status store_find(Store *store, const RunQuery *query, Arena *arena, RunIds *found, Error *error);

// The newest run in which a parameter or fact is exactly this text, which is not a number; 0 if there is none.
Status store_find_newest(Store *store, const char *name, const char *text, int64_t *id, Error *error);

// Copies the runs of another database that this one lacks, with their tags and notes: all of them or none.
Status store_merge(Store *store, const char *path, int64_t *added, Error *error);
