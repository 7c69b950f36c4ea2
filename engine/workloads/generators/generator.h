// A generator makes one layer from its parameters alone: back end, thread count and order of work change nothing.
#pragma once

#include "engine/workloads/workload.h"

typedef struct {
    const char *name;
    Kind kind;
    int revision;        // raised whenever the same parameters give other numbers
    const Param *params; // each with a default; the settings may also hold "queries"
    Status (*check)(const Settings *, double *bytes, Error *); // refuses what cannot be made, and else gives its size
    Status (*generate)(const Settings *, const Progress *, Layer *, Error *);
} Generator;

extern const Generator NEEDLE_GENERATOR, INDEXER_GENERATOR;

// Calls `make` for each of `count` items on all threads, and reports progress between rounds. `values` is the number
// of values in one item.
Status generator_spread(int64_t count, int64_t values, void (*make)(const void *recipe, int64_t item),
                        const void *recipe, const Progress *progress, Error *error);
