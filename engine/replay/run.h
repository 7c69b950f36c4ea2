// What the parts of the runner share while they work on one layer.
#pragma once

#include "engine/methods/method.h"
#include "engine/replay/cache.h"
#include "engine/replay/cache_key.h"
#include "engine/replay/focus.h"
#include "engine/replay/saved.h"
#include "engine/replay/script_replay.h"
#include "engine/workloads/workload.h"

typedef struct {
    Cache *cache;
    Backend *backend;
    const Settings *settings; // resolved
    const Method *method;
    const ScriptHost *scripts;
    const WorkloadInfo *info;
    const Layer *layer;
    CacheEntry *layer_entry;
    bool scored;        // metrics are wanted
    bool timed;         // timings of this layer are wanted
    const Focus *focus; // NULL unless an explanation is wanted in place of metrics
    Saved *saved;       // NULL unless the run is saved
} LayerRun;

// Timed work as --timing and --cache ask, with one copy and nothing to run yet.
TimedWork timed_work(const Settings *settings, bool sustained);
Status record_step_time(const Timing *timing, Result *result, Error *error);

// Gives `host` [size] to the back end's kernels: in place if they can read it there, or else as a copy in the arena.
Status place_array(Backend *backend, Arena *arena, const void *host, size_t size, const void **placed, Error *error);

// A second array in the back end's memory, with the same contents.
Status duplicate_array(Backend *backend, Arena *arena, const void *from, size_t size, const void **copy, Error *error);

// How many of `wanted` [count] are among `chosen` [chosen_count], skipping each -1. `seen` is a bitmap of all keys,
// and is clear before and after.
int count_common(const int32_t *chosen, int chosen_count, const int32_t *wanted, int count, uint32_t *seen);
