// The calls of a Backend that are the same for both host back ends. Kernels read host memory in place and finish before
// they return, so copying is memcpy and there is nothing to wait for.
#include "engine/kernels/host/host.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "engine/base/system.h"

static Status copy_bytes(Backend *backend, void *to, const void *from, size_t size, Error *error) {
    (void)backend, (void)error;
    if (size > 0) memcpy(to, from, size);
    return STATUS_OK;
}

static Status finish(Backend *backend, Error *error) {
    (void)backend, (void)error;
    return STATUS_OK;
}

static size_t free_bytes(Backend *backend) {
    (void)backend;
    return host_free_bytes();
}

// One is enough, because the timer flushes the caches.
static int cold_copies(Backend *backend, double held, double read) {
    (void)backend, (void)held, (void)read;
    return 1;
}

static Status enter(Backend *backend, void *stream, Error *error) {
    (void)backend;
    return stream ? FAIL(error, STATUS_BAD_INPUT, "a plan on the host takes no stream") : STATUS_OK;
}

static void leave(Backend *backend, bool release_scratch) {
    for (int slot = 0; release_scratch && slot < SCRATCH_COUNT; slot++) {
        arena_free(&host_of(backend)->scratch[slot].arena);
        host_of(backend)->scratch[slot].memory = NULL;
    }
}

static void close_host(Backend *backend) {
    leave(backend, true);
    free(backend);
}

Status host_open(const char *name, const AttentionKernels *attention, const IndexerKernels *indexer,
                 const Primitives *math, Backend **backend, Error *error) {
    Host *host = calloc(1, sizeof *host);
    if (!host) return FAIL(error, STATUS_FAILED, "not enough memory to open the %s back end", name);
    host->math = math;
    host->backend = (Backend){
        .name = name,
        .device = "CPU",
        .memory = &host_allocator,
        .attention = attention,
        .indexer = indexer,
        .enter = enter,
        .leave = leave,
        .upload = copy_bytes,
        .download = copy_bytes,
        .copy = copy_bytes,
        .finish = finish,
        .free_bytes = free_bytes,
        .cold_copies = cold_copies,
        .time = host_time,
        .read_bandwidth = host_read_bandwidth,
        .close = close_host,
    };
    system_field("/proc/cpuinfo", "model name", host->backend.device, sizeof host->backend.device);
    *backend = &host->backend;
    return STATUS_OK;
}

void *host_scratch(Backend *backend, Scratch slot, size_t size, Error *error) {
    Arena *arena = &host_of(backend)->scratch[slot].arena;
    void **memory = &host_of(backend)->scratch[slot].memory;
    if (*memory && arena->bytes >= size) return *memory;
    arena_free(arena);
    *memory = ARENA_NEW(arena, char, size);
    if (!*memory) arena_describe_refusal(arena, error);
    return *memory;
}

void host_mark(Backend *backend, const char *stage) {
    Host *host = host_of(backend);
    if (!host->stages) return;
    const double now = clock_microseconds(), before = values_get(host->stages, stage);
    values_set(host->stages, stage, (isnan(before) ? 0 : before) + now - host->marked);
    host->marked = now;
}
