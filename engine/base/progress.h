// How long work says where it is and learns that it should stop.
#pragma once

#include <stdbool.h>

#include "engine/base/error.h"
#include "engine/base/param.h"

typedef struct {
    // Called on the working thread, outside parallel regions, at least every 50 ms or so. `done` runs from 0 to 1
    // within a stage. Returning false cancels the work.
    bool (*update)(void *context, Stage stage, double done);
    void *context;
} Progress;

// `progress` may be NULL.
static inline Status progress_report(const Progress *progress, Stage stage, double done, Error *error) {
    if (!progress || progress->update(progress->context, stage, done)) return STATUS_OK;
    return FAIL(error, STATUS_CANCELLED, "cancelled");
}
