// run, and rerun, which is run with a stored run's parameters.
#include <stdio.h>

#include "app/cli/print.h"
#include "app/cli/progress_bar.h"
#include "app/cli/warning.h"
#include "engine/workloads/model_source.h"

static const Flag FLAGS[] = {
    {"save", "FILE", "write the chosen keys, output, basis and codes as safetensors"}, FLAG_DB, FLAG_JSON, {0}};

static Status run_and_print(const Arguments *arguments, Workbench *workbench, const Settings *given,
                            const Settings *labels, Result *result, Error *error) {
    Settings resolved;
    PointId id;
    TRY(workbench_identify(workbench, given, &resolved, &id, error));
    TRY(arguments_check_applied(&arguments->params, &resolved, error));
    SCOPED_PROGRESS_BAR(bar, 1);
    const RunOptions options = {.progress = &bar.progress, .save_path = settings_get(&arguments->flags, "save")};
    TRY(workbench_run(workbench, given, labels, &options, result, error));
    progress_bar_clear(&bar);
    warn_of_reading(result);
    print_run(arguments, result);
    return STATUS_OK;
}

static Status run(const Arguments *arguments, Error *error) {
    SCOPED_WORKBENCH(workbench);
    SCOPED_RESULT(result);
    Settings given, labels = {0};
    TRY(arguments_settings(arguments, arguments->operands[0], &given, error));
    TRY(settings_set(&labels, "origin", "run", error));
    TRY(arguments_open_workbench(arguments, &workbench, error));
    return run_and_print(arguments, &workbench, &given, &labels, &result, error);
}

static void warn_of_change(const Result *old, const Result *new, const char *fact, const char *what) {
    const char *before = settings_get(&old->facts, fact);
    if (before && !settings_is(&new->facts, fact, before))
        fprintf(stderr, "keysieve: %s has changed since run %lld\n", what, (long long)old->id);
}

static Status rerun(const Arguments *arguments, Error *error) {
    SCOPED_WORKBENCH(workbench);
    SCOPED_RESULT(old);
    SCOPED_RESULT(new);
    int64_t id = 0;
    TRY(arguments_run_id(arguments->operands[0], &id, error));
    TRY(arguments_open_workbench(arguments, &workbench, error));
    TRY(store_load(workbench.store, id, &old, error));
    if (settings_is(&old.facts, "origin", "evaluate") && !model_source_name(settings_get(&old.params, "source")))
        return FAIL(error, STATUS_BAD_INPUT,
                    "run %lld is from version 0.1, which did not store all of a model's flags; repeat it with "
                    "'keysieve evaluate'",
                    (long long)id);
    Settings given = settings_get(&arguments->params, "plan") ? catalog_without_method(&old.params) : old.params;
    Settings changes, labels = {0};
    TRY(arguments_settings(arguments, NULL, &changes, error));
    TRY(settings_merge(&given, &changes, error));
    TRY(settings_set(&labels, "origin", "rerun", error));
    TRY(settings_set_integer(&labels, "rerun_of", id, error));
    TRY(run_and_print(arguments, &workbench, &given, &labels, &new, error));
    if (!settings_equal(&old.params, &new.params)) return STATUS_OK;
    warn_of_change(&old, &new, "input_hash", "the workload");
    warn_of_change(&old, &new, "revision", "the method");
    return STATUS_OK;
}

const Command RUN_COMMAND = {.name = "run",
                             .operands = "WORKLOAD",
                             .summary = "Runs one method on one workload and stores the run",
                             .fewest = 1,
                             .most = 1,
                             .flags = FLAGS,
                             .takes_params = true,
                             .run = run};

const Command RERUN_COMMAND = {.name = "rerun",
                               .operands = "ID",
                               .summary = "Repeats a stored run, with any parameters changed",
                               .fewest = 1,
                               .most = 1,
                               .flags = FLAGS,
                               .takes_params = true,
                               .run = rerun};
