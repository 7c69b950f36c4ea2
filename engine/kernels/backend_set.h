// The back ends of one engine, each opened on first use.
#pragma once

#include "engine/kernels/backend.h"

enum { BACKEND_COUNT = 3 };

typedef struct {
    BackendOpener *open_cuda; // may be NULL
    Backend *opened[BACKEND_COUNT];
    size_t least_free;   // bytes that were free in the smallest memory when it was opened
    bool has_gpu_device; // NVIDIA's driver is loaded, whether or not the CUDA back end can use it
    Error gpu_refusal;   // why auto could not open the GPU; empty until it has tried
    Error gpu_failure;   // empty unless it has failed for good; auto does not then turn to the CPU unasked
} BackendSet;

BackendSet backend_set_make(BackendOpener *open_cuda);
void backend_set_close(BackendSet *set);

// The back end for a value of --backend.
Status backend_set_open(BackendSet *set, const char *name, Backend **backend, Error *error);

// Why `auto` took the CPU on a machine that has a GPU; NULL if it did not.
const char *backend_set_gpu_refusal(const BackendSet *set);

// After some errors a GPU refuses every call until the process ends. If this one now does, the set gives it up, and
// this fails with the cause.
Status backend_set_check_gpu(BackendSet *set, Error *error);
