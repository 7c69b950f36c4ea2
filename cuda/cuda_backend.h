// The CUDA back end, for sm_80 and newer. KEYSIEVE_CUDA_PATH=portable keeps it off the Hopper-only kernels.
#pragma once

#include "engine/kernels/backend.h"

// A BackendOpener. In a build without nvcc it fails and says so.
Status cuda_backend_open(Backend **backend, Error *error);
