#include "experiments/grid.h"

#include <inttypes.h>
#include <sqlite3.h>
#include <stdio.h>
#include <string.h>

#include "engine/workloads/formats/recording.h"

enum { MOST_GRID_RUNS = 100000 };

// NULL if the source has no such knob.
static const Param *source_row(const char *source, const char *name) {
    for (const Param *param = workload_params(source); param->name; param++)
        if (strcmp(param->name, name) == 0) return param;
    return NULL;
}

void grid_draw_id(char id[24]) {
    uint64_t bits = 0;
    sqlite3_randomness(sizeof bits, &bits);
    snprintf(id, 24, "g%012" PRIx64, bits >> 16); // the letter keeps filters from reading it as a number
}

Status grid_plan(const char *keys, const char *depths, int repeats, Arena *arena, Grid *grid, Error *error) {
    *grid = (Grid){.repeats = repeats};
    grid_draw_id(grid->id);
    TRY(value_list_parse(source_row("gen:needle", "keys"), keys ? keys : GRID_DEFAULT_KEYS, arena, &grid->keys, error));
    TRY(value_list_parse(source_row("gen:needle", "depth"), depths ? depths : GRID_DEFAULT_DEPTHS, arena, &grid->depths,
                         error));
    if (repeats < 1 || (double)grid->keys.count * grid->depths.count * repeats > MOST_GRID_RUNS)
        return FAIL(error, STATUS_BAD_INPUT, "a grid has from 1 to %d runs", MOST_GRID_RUNS);
    return STATUS_OK;
}

Status grid_cell(const Grid *grid, const Settings *given, int place, Settings *cell, Error *error) {
    const int depths = grid->depths.count, lengths = grid->keys.count;
    *cell = *given;
    TRY(settings_set(cell, "keys", grid->keys.values[place / depths % lengths], error));
    TRY(settings_set(cell, "depth", grid->depths.values[place % depths], error));
    const int repeat = place / depths / lengths;
    return repeat ? settings_set_integer(cell, "seed", (int64_t)settings_int(given, "seed", 1) + repeat, error)
                  : STATUS_OK;
}

static Status check_cells(const Grid *grid, const Settings *given, Error *error) {
    const char *source = settings_get(given, "source");
    if (!source_row(source, "depth"))
        return FAIL(error, STATUS_BAD_INPUT, "%s has no needle to move; a grid needs gen:needle",
                    source ? source : "it");
    for (int length = 0; length < grid->keys.count; length++) {
        Settings cell;
        Workload *workload = NULL;
        TRY(grid_cell(grid, given, length * grid->depths.count, &cell, error));
        TRY(workload_open(&cell, &workload, error));
        workload_close(workload);
    }
    return STATUS_OK;
}

static Status run_cell(Workbench *workbench, const Settings *cell, const Settings *labels, int place,
                       const GridObserver *observer, Error *error) {
    SCOPED_RESULT(result);
    TRY(workbench_run(workbench, cell, labels, &(RunOptions){.progress = observer->progress}, &result, error));
    engine_trim(workbench->engine);
    return observer->finished(observer->context, place, &result, error);
}

Status grid_run(Workbench *workbench, const Grid *grid, const Settings *given, const GridObserver *observer,
                Error *error) {
    TRY(check_cells(grid, given, error));
    Settings labels = observer->labels ? *observer->labels : (Settings){0};
    TRY(settings_set(&labels, "grid", grid->id, error));
    for (int place = 0; place < grid_size(grid); place++) {
        Settings cell;
        TRY(grid_cell(grid, given, place, &cell, error));
        TRY(run_cell(workbench, &cell, &labels, place, observer, error));
    }
    return STATUS_OK;
}

Status grid_place_recording(const Settings *cell, Settings *labels, Error *error) {
    SCOPED_WORKLOAD(workload);
    TRY(workload_open(cell, &workload, error));
    const Recording *recording = workload_info(workload)->recording;
    const Tensor *needles = recording ? recording->layers[0].tensors[ROLE_NEEDLES] : NULL;
    if (!needles || tensor_count(needles) == 0 || recording->kind != KIND_ATTENTION)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s has no 'needles' tensor; record prompts with 'keysieve capture --task'",
                    settings_get(cell, "source"));
    const char *keys = settings_get(&recording->set.metadata, "keys");
    const char *depth = settings_get(&recording->set.metadata, "depth");
    if (keys && depth) {
        TRY(settings_set(labels, "keys", keys, error));
        return settings_set(labels, "depth", depth, error);
    }
    SCOPED_LAYER(layer);
    TRY(workload_load(workload, 0, NULL, &layer, error));
    char tenths[16];
    snprintf(tenths, sizeof tenths, "%d%%",
             10 * (int)(10.0 * layer.attention.needles[0].start / layer.attention.keys + 0.5));
    TRY(settings_set_integer(labels, "keys", layer.attention.keys, error));
    return settings_set(labels, "depth", tenths, error);
}

Status grid_run_recorded(Workbench *workbench, const Sources *sources, const Settings *given,
                         const GridObserver *observer, Error *error) {
    Settings cell = *given, labels = observer->labels ? *observer->labels : (Settings){0};
    char id[24];
    grid_draw_id(id);
    TRY(settings_set(&labels, "grid", id, error));
    for (int step = 0; step < 2 * sources->names.count; step++) { // all are placed once before any is run
        const int place = step % sources->names.count;
        TRY(settings_set(&cell, "source", sources->names.items[place], error));
        TRY(workbench_make_paths_absolute(&cell, error));
        TRY(grid_place_recording(&cell, &labels, error));
        if (step >= sources->names.count) TRY(run_cell(workbench, &cell, &labels, place, observer, error));
    }
    return STATUS_OK;
}
