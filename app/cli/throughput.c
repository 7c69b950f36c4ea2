// A sweep of the model runner's task "throughput" over lengths, batches and methods.
#include "views/model/throughput.h"

#include <string.h>

#include "app/cli/listing.h"
#include "app/cli/sweep.h"
#include "engine/workloads/model_source.h"
#include "views/text.h"

static ParamList own_params(void) {
    return catalog_of_model("task|prompts|samples|sample|skip-tokens|depth|seed");
}

static Status plan_runs(const Arguments *arguments, Workbench *workbench, Sweep *plan, Error *error) {
    if (settings_get(&arguments->params, "task"))
        return FAIL(error, STATUS_BAD_INPUT, "--task does not apply to throughput; 'keysieve evaluate' takes it");
    SCOPED_ARENA(arena);
    const char *model = arguments->operands[0];
    const char *source = model_source_name(model) ? model : arena_print(&arena, MODEL_PREFIX "%s", model);
    TRY(arena_check(&arena, error));
    Settings lists = arguments->params;
    TRY(settings_set(&lists, "task", "throughput", error));
    return sweep_add(plan, workbench, source, &lists, error);
}

// Says what a fact was in these runs, with each value once.
static void print_fact(Runs runs, const char *label, const char *name) {
    Names values = {0};
    for (int i = 0; i < runs.count; i++)
        if (run_text(runs.items[i], name)) names_add(&values, run_text(runs.items[i], name));
    char text[256] = "";
    for (int i = 0; i < values.count; i++) text_append(text, sizeof text, "%s%s", i ? "; " : "", values.items[i]);
    if (values.count) print_field(label, "%s", text);
}

static Status print_summary(Store *store, RunIds ids, Error *error) {
    SCOPED_RUN_LIST(runs);
    SCOPED_TABLE(table);
    TRY(run_list_load(&runs, store, ids, error));
    TRY(table_of_throughput(RUNS_OF(runs), &table, error));
    char subject[512];
    runs_describe(RUNS_OF(runs), true, subject, sizeof subject);
    print_field("timed", "%s", subject);
    print_fact(RUNS_OF(runs), "loop", "loop");
    print_fact(RUNS_OF(runs), "fastest dense", "dense_kernel");
    putchar('\n');
    table_write(&table, TABLE_TEXT, stdout);
    return STATUS_OK;
}

static Status throughput(const Arguments *arguments, Error *error) {
    SCOPED_WORKBENCH(workbench);
    SCOPED_SWEEP(plan);
    SCOPED_ARENA(arena);
    RunIds runs;
    TRY(arguments_open_workbench(arguments, &workbench, error));
    TRY(plan_runs(arguments, &workbench, &plan, error));
    // The shapes that fit are shown even if another was refused.
    const Status status = sweep_perform_or_submit("throughput", arguments, &workbench, &plan, &arena, &runs, error);
    if (!runs.ids || runs.count < plan.count || (status != STATUS_OK && runs.count == 1)) return status;
    if (arguments_have(arguments, "json"))
        TRY(listing_print_json(workbench.store, runs, true, error));
    else if (runs.count)
        TRY(print_summary(workbench.store, runs, error));
    return status;
}

const Command THROUGHPUT_COMMAND = {
    .name = "throughput",
    .operands = "MODEL",
    .summary = "Times a whole model's decoding under lists of methods, beside the fastest dense attention and none",
    .fewest = 1,
    .most = 1,
    .flags = SWEEP_FLAGS,
    .takes_params = true,
    .own_params = own_params,
    .run = throughput,
};
