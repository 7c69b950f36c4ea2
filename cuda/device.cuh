// The host side that all kernel families share: the back end's state, error checks, scratch memory and launches.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

extern "C" {
#include "cuda/cuda_backend.h"
#include "engine/base/numbers.h"
}

#define CUDA_TRY(call) TRY(cuda_check((call), error))

Status cuda_check(cudaError_t result, Error *error);

// Device memory that only grows.
struct Buffer {
    char *memory = nullptr;
    size_t size = 0;

    Buffer() = default;
    Buffer(const Buffer &) = delete;
    Buffer &operator=(const Buffer &) = delete;
    ~Buffer() {
        cudaFree(memory);
    }
    // The contents are lost if it grows.
    Status reserve(size_t wanted, Error *error);
};

// The mailboxes of one shape of team; see attention/team.cuh.
struct MailRoom {
    Buffer buffer;
    int teams = 0, peers = 0, outputs = 0;
    int turn = 0;
    uint64_t last_use = 0;
};

struct Stopwatch;

struct Cuda : Backend, Allocator {
    cudaStream_t stream = nullptr;
    int multiprocessors = 0;
    int shared_limit = 0; // bytes of shared memory that a block can have
    size_t l2_bytes = 0;
    bool hopper = false;
    Buffer scratch, cache_filler;
    MailRoom mail_rooms[6];
    uint64_t mail_uses = 0;
    Stopwatch *stopwatch = nullptr; // set only while stages are being timed
};

inline Cuda &cuda_of(Backend *backend) {
    return *static_cast<Cuda *>(backend);
}

// Hands out consecutive parts of the scratch memory.
struct Carver {
    char *base;
    size_t used;

    template <class T> void operator()(T *&part, size_t count) {
        part = base ? reinterpret_cast<T *>(base + used) : nullptr;
        used += ROUND_UP(count * sizeof(T), 1024);
    }
};

// Calls `layout(carve)` once to measure and once for real. The parts hold junk, and last until the next call.
template <class Layout> Status carve_scratch(Cuda &cuda, Error *error, Layout layout) {
    Carver measure = {nullptr, 0};
    layout(measure);
    TRY(cuda.scratch.reserve(measure.used, error));
    Carver carve = {cuda.scratch.memory, 0};
    layout(carve);
    return STATUS_OK;
}

struct Grid {
    dim3 blocks;
    int threads;
    size_t shared_bytes = 0;
    bool cooperative = false; // all blocks run at once, so they may wait for each other
};

Status launch_kernel(Cuda &cuda, const void *kernel, const Grid &grid, void **arguments, Error *error);

template <class T> struct Same { using Type = T; };

template <class... Parameters>
Status launch(Cuda &cuda, Error *error, const Grid &grid, void (*kernel)(Parameters...),
              typename Same<Parameters>::Type... arguments) {
    void *addresses[] = {static_cast<void *>(&arguments)...};
    return launch_kernel(cuda, reinterpret_cast<const void *>(kernel), grid, addresses, error);
}

Status cuda_upload(Backend *backend, void *to, const void *host, size_t size, Error *error);
Status cuda_download(Backend *backend, void *host, const void *from, size_t size, Error *error);
size_t cuda_free_bytes(Backend *backend);

extern const AttentionKernels CUDA_ATTENTION;
extern const IndexerKernels CUDA_INDEXER;
