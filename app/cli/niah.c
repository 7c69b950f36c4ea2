#include <stdio.h>

#include "app/cli/print.h"
#include "app/cli/progress_bar.h"
#include "app/cli/warning.h"
#include "experiments/grid.h"

typedef struct {
    ProgressBar *bar;
    RunList *runs;
} GridResults;

static Status gather(void *context, int place, const Result *result, Error *error) {
    const GridResults *gathering = context;
    (void)place;
    warn_of_reading(result);
    progress_bar_advance(gathering->bar, false);
    return run_list_add(gathering->runs, result, error);
}

static Status check_flags(const Arguments *arguments, Workbench *workbench, const Settings *cell, Error *error) {
    Settings resolved;
    Kind kind;
    TRY(engine_resolve(workbench->engine, cell, &resolved, &kind, error));
    return arguments_check_applied(&arguments->params, &resolved, error);
}

static Status run_generated(const Arguments *arguments, Workbench *workbench, const Settings *given,
                            const GridObserver *observer, Error *error) {
    SCOPED_ARENA(arena);
    Grid grid;
    Settings cell;
    int repeats = 1;
    TRY(arguments_integer(arguments, "repeats", 1, 1000, &repeats, error));
    TRY(grid_plan(settings_get(given, "keys"), settings_get(given, "depth"), repeats, &arena, &grid, error));
    TRY(grid_cell(&grid, given, 0, &cell, error));
    TRY(check_flags(arguments, workbench, &cell, error));
    ((GridResults *)observer->context)->bar->total = grid_size(&grid);
    return grid_run(workbench, &grid, given, observer, error);
}

static Status run_recorded(const Arguments *arguments, Workbench *workbench, Settings *given,
                           const GridObserver *observer, Error *error) {
    if (arguments_have(arguments, "repeats"))
        return FAIL(error, STATUS_BAD_INPUT, "--repeats applies to gen:needle; for files, capture more seeds");
    SCOPED_ARENA(arena);
    Sources sources = {0};
    for (int i = 0; i < arguments->count; i++)
        TRY(workload_expand(arguments->operands[i], &arguments->params, &arena, &sources, error));
    warn_of_skipped(&sources.skipped);
    if (sources.names.count) TRY(settings_set(given, "source", sources.names.items[0], error));
    TRY(check_flags(arguments, workbench, given, error));
    ((GridResults *)observer->context)->bar->total = sources.names.count;
    return grid_run_recorded(workbench, &sources, given, observer, error);
}

static Status niah(const Arguments *arguments, Error *error) {
    SCOPED_WORKBENCH(workbench);
    SCOPED_RUN_LIST(runs);
    SCOPED_PROGRESS_BAR(bar, 1);
    Settings given, labels = {0};
    TRY(arguments_settings(arguments, arguments->count ? arguments->operands[0] : "gen:needle", &given, error));
    if (!settings_get(&given, "timing")) TRY(settings_set(&given, "timing", "off", error));
    TRY(settings_set(&labels, "origin", "niah", error));
    TRY(arguments_open_workbench(arguments, &workbench, error));
    const GridObserver observer = {
        .finished = gather, .context = &(GridResults){&bar, &runs}, .progress = &bar.progress, .labels = &labels};
    const bool is_generated = arguments->count <= 1 && settings_is(&given, "source", "gen:needle");
    TRY(is_generated ? run_generated(arguments, &workbench, &given, &observer, error)
                     : run_recorded(arguments, &workbench, &given, &observer, error));
    progress_bar_clear(&bar);
    if (arguments_have(arguments, "json")) return print_runs(arguments, RUNS_OF(runs), error);
    printf("Stored %d runs as grid=%s\n", runs.count, runs.count ? settings_get(&runs.items[0]->facts, "grid") : "");
    return print_figure("niah", RUNS_OF(runs), error);
}

static const Flag FLAGS[] = {{"repeats", "N", "seeds for each generated cell (1)"}, FLAG_DB, FLAG_JSON, {0}};

const Command NIAH_COMMAND = {
    .name = "niah",
    .operands = "[WORKLOAD]...",
    .summary = "Runs a needle grid: gen:needle over lists of --keys and --depth, or captured prompts",
    .fewest = 0,
    .most = ANY_NUMBER,
    .flags = FLAGS,
    .takes_params = true,
    .run = niah};
