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

// The same without the series, which take most of the time.
Status store_load_values(Store *store, int64_t id, Result *result, Error *error);

// Notes that a later command reused a stored run, so that the filters of its labels, such as "origin=sweep", find the
// run too. What the run itself holds stays as it is.
Status store_note_reuse(Store *store, int64_t id, const Settings *labels, Error *error);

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
    // Origins between commas, whose runs are left out unless a sweep has reused them; may be NULL.
    const char *folded;
    Error *warning; // receives a message if a filter is valid but probably means something else; may be NULL
} RunQuery;

// The matching runs, newest first, in memory of `arena`.
Status store_find(Store *store, const RunQuery *query, Arena *arena, RunIds *found, Error *error);

// The newest run in which a parameter or fact is exactly this text, which is not a number; 0 if there is none.
Status store_find_newest(Store *store, const char *name, const char *text, int64_t *id, Error *error);

typedef struct {
    int64_t added, annotated; // new runs, and runs that were here and gained a tag or a note
} MergeCounts;

// Copies the runs of another database that this one lacks, and the tags and notes of all its runs: all of that or none.
// Adds to the counts.
Status store_merge(Store *store, const char *path, MergeCounts *counts, Error *error);
