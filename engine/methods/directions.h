// Random directions that depend on their coordinates alone: no back end, thread count or code length moves them.
#pragma once

#include "engine/base/noise.h"

// Fills `direction` [dim] with standard normal numbers that no generated workload shares.
static inline void draw_direction(int seed, int head, int bit, int dim, float *direction) {
    noise_fill(noise_at(~(uint64_t)seed, (uint64_t)head, (uint64_t)bit), dim, direction);
}
