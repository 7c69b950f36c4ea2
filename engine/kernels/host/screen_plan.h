// What the host works out about a chunk and each of its rows before it scans the keys.
#pragma once

#include "engine/kernels/host/certificate.h"
#include "engine/kernels/host/host.h"

enum { KEY_TILE = 384, ROW_BLOCK = 32 };

typedef struct {
    int row, first, end; // it sees the keys [first, end)
    float threshold;
    HeadSet heads;      // for full scores
    HeadSet bound_rows; // this and `bound` are used only if the screen is bounded
    Bound bound;
    int seeds, seeds_through; // the second counts those that pass the bound, and only for a report
    int64_t candidates, survivors;
} RowPlan;

// One thread's working space.
typedef struct {
    float *tile;   // [KEY_TILE, dim]
    float *q;      // [heads, dim]
    int32_t *keys; // as many as a row sees, and its known seeds
    Rank *ranks;   // the same
} ThreadScratch;

typedef struct {
    Backend *backend;
    const Primitives *math;
    const IndexerChunk *chunk;
    const Screening *screening; // NULL for full scoring
    bool bounded, reporting;
    int widest;               // most keys that a row sees
    int32_t places[KEY_TILE]; // 0, 1, 2 and so on
    float *norms, *distances; // [keys], rounded up, as bound_evaluate takes them
    float *center;            // [dim]
    double largest_key;
    const int32_t *seeds; // that the rows being planned share
    int seed_count;
    RowPlan plans[ROW_BLOCK];
    ThreadScratch *thread_scratch; // one for each thread
    Arena arena;
} Screen;

#define SCOPED_SCREEN(name) SCOPED(screen_close) Screen name = {0}

Status screen_open(Screen *screen, Backend *backend, const IndexerChunk *chunk, const Screening *screening,
                   Error *error);
void screen_close(Screen *screen);

// Measures the keys that a bound will be evaluated on: every `stride`-th one.
void screen_measure_keys(Screen *screen, int stride);

// Prepares a row for full scoring, with a threshold of minus infinity.
void plan_full(const Screen *screen, int row, ThreadScratch *scratch, RowPlan *plan);

// Prepares a row for the screening: also its threshold and its bound.
void plan_screened(const Screen *screen, int row, ThreadScratch *scratch, RowPlan *plan);

// Widens up to KEY_TILE keys into the scratch's tile.
void gather_keys(const Screen *screen, const int32_t *keys, int count, ThreadScratch *scratch);

// Full scores, or bounds, of keys that lie in a tile: key keys[i] is its row places[i].
void score_tile(const Screen *screen, const RowPlan *plan, const float *tile, const int32_t *places,
                const int32_t *keys, int count, float *scores);
void bound_tile(const Screen *screen, const RowPlan *plan, const float *tile, const int32_t *places,
                const int32_t *keys, int count, float *bounds);

// How many of the keys the row's bound lets through.
int count_survivors(const Screen *screen, const RowPlan *plan, const int32_t *keys, int count, ThreadScratch *scratch);
