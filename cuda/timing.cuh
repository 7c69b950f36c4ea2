// Timing with device events, and the two ways in which kernels name their stages.
#pragma once

#include "cuda/device.cuh"

int cuda_cold_copies(Backend *backend, double held, double read);
Status cuda_time(Backend *backend, const TimedWork *work, Timing *timing, Error *error);
Status cuda_read_bandwidth(Backend *backend, double *bytes_per_second, Error *error);

// Says that the launches since the last mark were the stage `name`. Free unless stages are being timed.
Status mark_stage(Cuda &cuda, const char *name, Error *error);

// The stages of one fused kernel, read off a clock inside it and averaged over its blocks.
constexpr int MOST_INNER_STAGES = 8;
struct InnerTotals {
    unsigned long long nanoseconds[MOST_INNER_STAGES], blocks;
};

// The totals for the next launch to add to, or NULL unless stages are being timed. `names` must last; it ends with
// NULL.
InnerTotals *inner_stages(Cuda &cuda, const char *const *names);

// It keeps its state in shared memory, since a fused kernel has no registers to spare.
class InnerClock {
    InnerTotals *const &totals;
    uint32_t &last;

    static __device__ uint32_t now() {
        uint32_t nanoseconds = 0;
        asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(nanoseconds)::"memory");
        return nanoseconds;
    }
    __device__ bool is_running() const {
        return totals && threadIdx.x == 0;
    }

  public:
    __device__ InnerClock(InnerTotals *const &all, uint32_t &shared) : totals(all), last(shared) {}

    __device__ void start() const {
        if (is_running()) last = now();
    }
    // By each block that goes through the stages.
    __device__ void count_block() const {
        if (is_running()) atomicAdd(&totals->blocks, 1);
    }
    __device__ void end_stage(int stage) const {
        if (!is_running()) return;
        const uint32_t time = now();
        atomicAdd(&totals->nanoseconds[stage], time - last);
        last = time;
    }
};
