// Wall time, for work that is done once and so cannot be sampled.
#pragma once

#include <time.h>

// Since an arbitrary moment; never goes back.
static inline double clock_microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}
