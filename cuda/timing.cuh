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

class InnerClock {
    InnerTotals *totals;
    unsigned long long last = 0;

    static __device__ unsigned long long now() {
        unsigned long long nanoseconds = 0;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds)::"memory");
        return nanoseconds;
    }

  public:
    __device__ explicit InnerClock(InnerTotals *all) : totals(threadIdx.x == 0 ? all : nullptr) {
        if (totals) last = now();
    }
    // By each block that goes through the stages.
    __device__ void count_block() const {
        if (totals) atomicAdd(&totals->blocks, 1);
    }
    __device__ void end_stage(int stage) {
        if (!totals) return;
        const unsigned long long time = now();
        atomicAdd(&totals->nanoseconds[stage], time - last);
        last = time;
    }
};
