// The cpu back end: OpenMP, with AVX2 where the processor has it. KEYSIEVE_CPU_PATH=portable keeps it to plain C.
#pragma once

#include "engine/kernels/backend.h"
#include "engine/kernels/host/primitives.h"

// A BackendOpener.
Status cpu_backend_open(Backend **backend, Error *error);

// The inner loops that it uses on this processor, for other work on the host.
const Primitives *cpu_primitives(void);
