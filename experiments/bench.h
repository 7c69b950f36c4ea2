// The benchmark table: timings alone, on standard shapes or on any that are asked for.
#pragma once

#include "experiments/workbench.h"

typedef struct {
    const Result *result;
    const Settings *shown; // the settings that tell this point from the others
    // NaN where arithmetic and not memory sets the limit, as in an indexer's prefill.
    double bytes_per_second; // that the step reads
    double floor_us;         // to read as much at the back end's best streaming rate
} BenchPoint;

typedef struct {
    Status (*finished)(void *context, const BenchPoint *point, Error *error);
    void *context;
} BenchObserver;

// Runs and stores every combination of the values in `lists`, such as keys=8K,32K. What they leave unset comes from the
// standard shapes of their source: large ones on a GPU and small ones on a CPU. With no source, and no method to imply
// one, it runs all the shapes. Workloads change slowest, so that each is made once.
Status bench_run(Workbench *workbench, const Settings *lists, const BenchObserver *observer, Error *error);
