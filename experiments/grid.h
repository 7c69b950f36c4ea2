// A needle grid: lengths by depths. Each cell is a stored run of its own with the parameters "keys" and "depth", and
// the cells of one grid share the fact "grid".
#pragma once

#include "engine/base/value_list.h"
#include "experiments/workbench.h"

#define GRID_DEFAULT_KEYS "1K..16K:x2"
#define GRID_DEFAULT_DEPTHS "0%..100%:25%"

typedef struct {
    ValueList keys, depths;
    int repeats; // runs of each cell, with seeds that count up from the given one
    char id[24]; // the value of the fact "grid"
} Grid;

// Reads the axes as value_list_parse does, into the arena; NULL takes the default. Draws a new id.
Status grid_plan(const char *keys, const char *depths, int repeats, Arena *arena, Grid *grid, Error *error);

// Draws a name that no other grid or sweep has.
void grid_draw_id(char id[24]);

static inline int grid_size(const Grid *grid) {
    return grid->keys.count * grid->depths.count * grid->repeats;
}

// The settings of the `place`-th run: all cells once before any repeat, short lengths first, and depths within them.
Status grid_cell(const Grid *grid, const Settings *given, int place, Settings *cell, Error *error);

typedef struct {
    // Called on the working thread after each run is stored. The result lasts only for the call.
    Status (*finished)(void *context, int place, const Result *result, Error *error);
    void *context;
    const Progress *progress; // within a cell, and how to cancel; may be NULL
    const Settings *labels;   // further facts for every cell; may be NULL
} GridObserver;

// Refuses the grid if any cell is impossible, and otherwise runs the cells in order until one fails or is cancelled.
Status grid_run(Workbench *workbench, const Grid *grid, const Settings *given, const GridObserver *observer,
                Error *error);

// Sets the labels "keys" and "depth" of a recorded prompt. A capture says which cell it was made for, and any other
// file is placed by its first needle, to the nearest tenth.
Status grid_place_recording(const Settings *cell, Settings *labels, Error *error);

// As grid_run for recorded prompts, one to a cell. Their runs hold "keys" and "depth" as facts.
Status grid_run_recorded(Workbench *workbench, const Sources *sources, const Settings *given,
                         const GridObserver *observer, Error *error);
