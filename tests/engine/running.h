// Whole runs, on one engine that lasts as long as the test program.
#pragma once

#include "engine/replay/engine.h"
#include "tests/check.h"

// The value of --backend for the runs below; "cpu" unless a program changes it.
extern const char *running_backend;

// The last run's. It is empty after a failure.
extern Result ran;

// `pairs` reads like "keys=100 method=topk". Runs are untimed unless it says otherwise, and are saved for saved_values.
Status run_source(const char *source, const char *pairs, ...) __attribute__((format(printf, 2, 3)));

// NaN if the last run lacks it.
double measured(const char *name);

// A tensor that the last run saved, widened. It lasts until the next run.
typedef struct {
    const char *shape; // such as "[2, 8, 16]"
    int count;
    double *values;
} SavedValues;

SavedValues saved_values(const char *name);
const char *saved_path(void);

// Fails unless the saved indices from place `first` on are these.
#define assert_indices(first, ...)                                                                                     \
    check_indices((first), (const int[]){__VA_ARGS__}, (int)(sizeof((int[]){__VA_ARGS__}) / sizeof(int)), __FILE__,    \
                  __LINE__)
void check_indices(int first, const int *expected, int count, const char *file, int line);

// Writes an fp32 layer to a scratch file and gives its path. Batch and scale default to 1, and queries to the last
// keys.
const char *write_attention(const char *name, AttentionLayer layer);

// The next run starts with nothing cached.
void restart_engine(void);
