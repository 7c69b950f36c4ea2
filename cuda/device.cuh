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
        release();
    }
    void release();
    // The contents are lost if it grows.
    Status reserve(size_t wanted, Error *error);
};

struct Stopwatch;

struct Cuda : Backend, Allocator {
    int device_number = 0;
    int callers_device = 0;            // between `enter` and `leave`
    cudaStream_t stream = nullptr;     // where work goes now
    cudaStream_t own_stream = nullptr; // and outside those two calls; may be NULL
    int multiprocessors = 0;
    int shared_limit = 0; // bytes of shared memory that a block can have
    size_t l2_bytes = 0;
    bool hopper = false;
    int outbox_count = 0; // see attention/team.cuh
    int team_blocks = 0;  // that a cooperative launch asks for; it falls when one finds fewer SMs
    Buffer scratch, own_outboxes, cache_filler;
    Stopwatch *stopwatch = nullptr; // set only while stages are being timed
};

inline Cuda &cuda_of(Backend *backend) {
    return *static_cast<Cuda *>(backend);
}

constexpr size_t SCRATCH_ALIGNMENT = 1024;

// Hands out consecutive parts of the scratch memory.
struct Carver {
    char *base;
    size_t used;

    template <class T> void operator()(T *&part, size_t count) {
        part = base ? reinterpret_cast<T *>(base + used) : nullptr;
        used += ROUND_UP(count * sizeof(T), SCRATCH_ALIGNMENT);
    }
};

// So many bytes of the caller's workspace if there is one, and otherwise of the back end's own scratch memory.
Status find_scratch(Cuda &cuda, size_t bytes, char *&memory, Error *error);

// Calls `layout(carve)` once to measure and once for real. The parts hold junk, and last until the next call.
template <class Layout> Status carve_scratch(Cuda &cuda, Error *error, Layout layout) {
    Carver measure = {nullptr, 0};
    layout(measure);
    Carver carve = {nullptr, 0};
    TRY(find_scratch(cuda, measure.used, carve.base, error));
    layout(carve);
    return STATUS_OK;
}

struct LaunchGrid {
    dim3 blocks;
    int threads;
    size_t shared_bytes = 0;
    bool cooperative = false; // all blocks run at once, so they may wait for each other
};

Status launch_kernel(Cuda &cuda, const void *kernel, const LaunchGrid &grid, void **arguments, Error *error);

template <class T> struct Same { using Type = T; };

template <class... Parameters>
Status launch(Cuda &cuda, Error *error, const LaunchGrid &grid, void (*kernel)(Parameters...),
              typename Same<Parameters>::Type... arguments) {
    void *addresses[] = {static_cast<void *>(&arguments)...};
    return launch_kernel(cuda, reinterpret_cast<const void *>(kernel), grid, addresses, error);
}

Status cuda_upload(Backend *backend, void *to, const void *host, size_t size, Error *error);
Status cuda_download(Backend *backend, void *host, const void *from, size_t size, Error *error);
size_t cuda_free_bytes(Backend *backend);

extern const AttentionKernels CUDA_ATTENTION;
extern const IndexerKernels CUDA_INDEXER;
