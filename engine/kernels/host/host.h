// What the reference and cpu back ends share: host memory, scratch space and a clock.
#pragma once

#include "engine/kernels/backend.h"
#include "engine/kernels/host/primitives.h"

typedef enum {
    SCRATCH_SCORES,
    SCRATCH_RANKS,
    SCRATCH_PARTS,
    SCRATCH_TABLES,
    SCRATCH_NEW_KEYS,
    SCRATCH_TAIL,
    SCRATCH_HEAD_SCORES,
    SCRATCH_FLUSH,
    SCRATCH_COUNT
} Scratch;

typedef struct {
    Backend backend;
    const Primitives *math;
    struct {
        Arena arena;
        void *memory;
    } scratch[SCRATCH_COUNT];
    Values *stages; // where host_mark adds time; NULL outside timed runs
    double marked;
} Host;

static inline Host *host_of(Backend *backend) {
    return (Host *)backend;
}

Status host_open(const char *name, const AttentionKernels *attention, const IndexerKernels *indexer,
                 const Primitives *math, Backend **backend, Error *error);

// At least `size` bytes with any contents, valid until the same slot is asked for again. NULL, with the error filled,
// if there is no room.
void *host_scratch(Backend *backend, Scratch slot, size_t size, Error *error);

// In a timed run, counts the time since the last mark towards a stage.
void host_mark(Backend *backend, const char *stage);

Status host_time(Backend *backend, const TimedWork *work, Timing *timing, Error *error);
Status host_read_bandwidth(Backend *backend, double *bytes_per_second, Error *error);
