// What users add to runs and take away: tags, a note, and deletion that can be undone.
// Each change is made to all of its runs, or if one of them does not exist, to none.
#pragma once

#include "db/store.h"

// A tag is any text without commas that is not empty.
Status store_tag(Store *store, RunIds runs, const char *tag, bool present, Error *error);

// An empty note removes it.
Status store_note(Store *store, RunIds runs, const char *note, Error *error);

// A deleted run keeps its rows, but nothing finds or loads it until it is restored.
Status store_delete(Store *store, RunIds runs, bool deleted, Error *error);

// Both are in the arena, and empty if the run has none.
typedef struct {
    const char *tags; // between commas, in alphabetical order
    const char *note;
} Annotation;

Status store_annotation(Store *store, int64_t id, Arena *arena, Annotation *annotation, Error *error);
