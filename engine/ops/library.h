// What the library's two public headers share: the error of each thread, and the opening of a layer.
#pragma once

#include <locale.h>

#include "engine/ops/keysieve_ops.h"
#include "engine/ops/plan.h"

// Where the library is linked, these two join it to the CUDA back end and to the readers of files.
enum { CURRENT_DEVICE = -2 };
Status library_open_gpu(int device, Backend **backend, Error *error);
extern const FileReaders LIBRARY_FILE_READERS;

// What keysieve_error gives this thread.
Error *library_error(void);
static inline Status library_refuse_null(void) {
    return FAIL(library_error(), STATUS_BAD_INPUT, "a required argument is NULL");
}

// A struct may be longer than this version's, so long as it sets no member that this version would ignore.
Status check_size(const char *name, const void *given, size_t known, Error *error);

// It is safe to close a zeroed layer.
typedef struct {
    Settings settings;
    const Method *method;
    Prompt prompt;  // as plan_make takes it
    locale_t plain; // in which numbers have a decimal point
} OpenLayer;

// Checks the shape and the parameters, and opens a back end of the layer's own. With CURRENT_DEVICE for a device, the
// parameter "backend" chooses.
Status layer_open(const KeysieveShape *shape, const char *const *params, OpenLayer *layer, Error *error);

// The same for an indexer's method. Of the prompt it fills only the back end.
Status layer_open_indexer(int device, const char *const *params, OpenLayer *layer, Error *error);

void layer_close(OpenLayer *layer);

// Holds the layer's locale, its device and a stream for the duration of one call.
typedef struct {
    Backend *backend; // NULL until it has been entered
    locale_t callers;
    bool release_scratch;
} Visit;

Status visit_begin(const OpenLayer *layer, void *stream, Visit *visit, Error *error);
void visit_end(Visit *visit);

// Widens the last of the caller's queries [requests, heads, given, dim] that the plan learns from, into the arena.
Status read_earlier_queries(const Plan *plan, const void *queries, int given, Arena *arena, Requests *requests,
                            Error *error);

// A budget given as a share is of the prompt's keys, but 100% is every key.
static inline int share_base(const Plan *plan, int prompt_keys) {
    return settings_is(plan->layer.settings, "budget", "100%") ? plan->layer.cache.capacity : prompt_keys;
}
