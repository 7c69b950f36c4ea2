// A back end is memory, a clock and two tables of phase-sized kernels. Methods are written once against it.
//
// One thread uses a back end at a time. Kernels run in order and may return before they finish: `download` and
// `finish` wait for them. A back end keeps its own scratch memory, and no call's result depends on an earlier call.
#pragma once

#include "engine/base/arena.h"
#include "engine/base/progress.h"
#include "engine/base/result.h"
#include "engine/kernels/attention.h"
#include "engine/kernels/indexer.h"
#include "engine/kernels/tail.h"

// Work to be timed. `run` only calls kernels, and does the same each time that it is called with the same copy.
typedef struct {
    Status (*run)(void *context, int copy, Error *error);
    void *context;
    int copies;     // of the inputs, in separate memory; see Backend.cold_copies
    double bytes;   // that one run reads
    bool cold;      // no run finds its inputs in a cache
    bool sustained; // runs take milliseconds and may wait for the host: report the mean over continuous work
    bool staged;    // also time the stages, in a pass of its own
    double seconds; // to spend, roughly; there are always a warm-up and at least three samples
} TimedWork;

typedef struct {
    double microseconds; // of one run: the median of the samples, unless the work is sustained
    double spread;       // interquartile range over the median
    int samples;
    Values stages; // microseconds by stage name, in running order
} Timing;

// The caller's memory for a step's kernels to use in place of the back end's own. It is zeroed before its first use.
typedef struct {
    char *memory;
    size_t bytes;
    bool measuring; // there is no memory yet: kernels run nothing, and raise `bytes` to what they would need
} Workspace;

struct Backend {
    const char *name; // "reference", "cpu" or "cuda"
    char device[256];
    Allocator *memory; // &host_allocator if kernels read host memory in place
    const AttentionKernels *attention;
    const IndexerKernels *indexer;
    const Progress *progress; // set by the caller for slow kernels to poll; may be NULL
    Workspace *workspace;     // set by the caller around a step; may be NULL, and host back ends need none

    // Between these two calls the back end's device is the thread's current one, and its work goes to `stream`.
    // Leaving may also give back the scratch memory.
    Status (*enter)(Backend *, void *stream, Error *);
    void (*leave)(Backend *, bool release_scratch);

    Status (*upload)(Backend *, void *to, const void *host, size_t size, Error *);
    Status (*download)(Backend *, void *host, const void *from, size_t size, Error *);
    Status (*copy)(Backend *, void *to, const void *from, size_t size, Error *);
    Status (*finish)(Backend *, Error *);
    size_t (*free_bytes)(Backend *);

    // How many copies of its inputs cold work should rotate over, if one holds `held` bytes and a run reads `read`.
    int (*cold_copies)(Backend *, double held, double read);
    Status (*time)(Backend *, const TimedWork *, Timing *, Error *);

    // Bytes a second that a plain streaming read reaches: the floor that kernels are compared with.
    Status (*read_bandwidth)(Backend *, double *bytes_per_second, Error *);

    void (*close)(Backend *);
};

// Fails with STATUS_BAD_INPUT, and says why, if this machine or build cannot run the back end.
typedef Status BackendOpener(Backend **backend, Error *error);

#define BACKEND_NEW(backend, arena, type, count)                                                                       \
    ((type *)arena_allocate((arena), (backend)->memory, (count), sizeof(type)))

// Selects by any screening, THRESHOLD_NONE included, and makes no report.
static inline Status indexer_select(Backend *backend, const IndexerChunk *chunk, const Screening *screening,
                                    int32_t *ids, Error *error) {
    if (screening->threshold == THRESHOLD_NONE) return backend->indexer->select_full(backend, chunk, ids, error);
    return backend->indexer->select_screened(backend, chunk, screening, ids, NULL, error);
}
