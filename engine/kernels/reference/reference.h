// The reference back end: plain loops that say what every kernel means. Attention sums in double precision.
#pragma once

#include "engine/kernels/backend.h"

// A BackendOpener.
Status reference_backend_open(Backend **backend, Error *error);
