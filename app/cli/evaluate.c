// A sweep over a model's prompts, always with dense attention among its methods, that ends in a table of its settings.
#include <string.h>

#include "app/cli/listing.h"
#include "app/cli/scores.h"
#include "app/cli/sweep.h"
#include "engine/workloads/model_source.h"

static Status plan_runs(const Arguments *arguments, Workbench *workbench, Sweep *plan, Error *error) {
    SCOPED_ARENA(arena);
    Settings lists;
    TRY(arguments_model_lists(arguments, &lists, error));
    if (settings_get(&lists, "task") && strcasestr(settings_get(&lists, "task"), "throughput"))
        return FAIL(error, STATUS_BAD_INPUT, "evaluate judges quality; 'keysieve throughput' times a model");
    const char *model = arguments->operands[0];
    const char *source = model_source_name(model) ? model : arena_print(&arena, MODEL_PREFIX "%s", model);
    TRY(arena_check(&arena, error));
    plan->includes_dense = true;
    return sweep_add(plan, workbench, source, &lists, error);
}

// Draws the needle grid that the run at `first` is a cell of, and sets the ids of all its cells to 0.
static Status print_grid(Store *store, RunIds ids, const char *const *grids, int first, Error *error) {
    SCOPED_RUN_LIST(cells);
    double sum = 0;
    for (int i = first; i < ids.count; i++) {
        if (!grids[i] || strcmp(grids[i], grids[first]) != 0) continue;
        TRY(run_list_load(&cells, store, (RunIds){1, &ids.ids[i]}, error));
        sum += values_get(&cells.items[cells.count - 1]->metrics, "accuracy");
        ids.ids[i] = 0;
    }
    if (cells.count > 1) TRY(print_figure("niah", RUNS_OF(cells), error));
    printf("Accuracy %.3f over %d prompts; grid=%s\n", sum / cells.count, cells.count, grids[first]);
    return STATUS_OK;
}

// A heatmap for each setting of a needle task, in the order in which they first appear. It uses up the ids.
static Status print_grids(Store *store, RunIds ids, Error *error) {
    SCOPED_ARENA(arena);
    SCOPED_RESULT(run);
    const char **grids = ARENA_NEW(&arena, const char *, ids.count);
    TRY(arena_check(&arena, error));
    for (int i = 0; i < ids.count; i++) {
        TRY(store_load_values(store, ids.ids[i], &run, error));
        if (run_grid(&run)) grids[i] = arena_copy_text(&arena, run_grid(&run));
    }
    TRY(arena_check(&arena, error));
    for (int i = 0; i < ids.count; i++)
        if (grids[i] && ids.ids[i]) TRY(print_grid(store, ids, grids, i, error));
    return STATUS_OK;
}

static Status print_summary(Store *store, RunIds ids, Error *error) {
    SCOPED_SCOREBOARD(board);
    SCOPED_TABLE(table);
    TRY(scores_load(store, ids, &board, error));
    TRY(table_of_settings(&board, false, &table, error));
    TRY(print_grids(store, ids, error));
    puts("\nAgainst the model's own attention, as means over the prompts with 95% intervals:");
    table_write(&table, TABLE_TEXT, stdout);
    return STATUS_OK;
}

static Status evaluate(const Arguments *arguments, Error *error) {
    SCOPED_WORKBENCH(workbench);
    SCOPED_SWEEP(plan);
    SCOPED_ARENA(arena);
    RunIds runs;
    TRY(arguments_open_workbench(arguments, &workbench, error));
    TRY(plan_runs(arguments, &workbench, &plan, error));
    TRY(sweep_perform_or_submit("evaluate", arguments, &workbench, &plan, &arena, &runs, error));
    if (!runs.ids) return STATUS_OK;
    if (arguments_have(arguments, "json")) return listing_print_json(workbench.store, runs, true, error);
    return runs.count ? print_summary(workbench.store, runs, error) : STATUS_OK;
}

static ParamList own_params(void) {
    return catalog_of_model("batch|weights");
}

const Command EVALUATE_COMMAND = {
    .name = "evaluate",
    .operands = "MODEL",
    .summary = "Judges a whole model under lists of methods, beside its own attention, on texts, prompts or benchmarks",
    .fewest = 1,
    .most = ANY_NUMBER,
    .flags = SWEEP_FLAGS,
    .takes_params = true,
    .own_params = own_params,
    .run = evaluate,
};
