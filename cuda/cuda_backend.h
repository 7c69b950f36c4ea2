// The CUDA back end, for sm_80 and newer. In a build without nvcc, opening it fails and says so.
//
// KEYSIEVE_CUDA_PATH=portable keeps it off the Hopper-only kernels. KEYSIEVE_CUDA_PATH=crowded makes it count on twice
// the SMs that there are, as if it had been confined to half of a card.
#pragma once

#include "engine/kernels/backend.h"

enum { CUDA_CURRENT_DEVICE = -1 };

// A BackendOpener: on the thread's current device, with a stream of its own.
Status cuda_backend_open(Backend **backend, Error *error);

// For use between `enter` and `leave` only. It makes no stream, and holds no memory until a kernel needs some.
Status cuda_backend_open_device(int device, Backend **backend, Error *error);
