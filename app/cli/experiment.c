#include "app/cli/json.h"
#include "app/cli/sweep.h"
#include "experiments/study.h"
#include "views/export/export.h"
#include "views/figures.h"

static void list_studies(const Arguments *arguments) {
    json_t *array = json_array();
    Study study;
    for (int i = 0; study_at(i, &study); i++) {
        json_array_append_new(
            array, json_pack("{s:s, s:s, s:s}", "name", study.name, "about", study.about, "workload", study.workload));
        if (!arguments_have(arguments, "json")) print_field(study.name, "%s (%s)", study.about, study.workload);
    }
    if (arguments_have(arguments, "json"))
        json_print(array);
    else
        json_decref(array);
}

static Status present(const Arguments *arguments, const Study *study, Runs runs, Error *error) {
    const FigureAxes axes = {.x = study->x, .y = study->y, .by = study->by};
    const char *path = settings_get(&arguments->flags, "output");
    SCOPED_CHART(chart);
    TRY(print_runs(arguments, runs, error));
    TRY(figure_find(study->figure)->build(runs, &axes, &chart, error));
    if (!arguments_have(arguments, "json")) TRY(print_chart(&chart, error));
    return path ? export_chart(&chart, path, SIZE_PAGE, error) : STATUS_OK;
}

static Status experiment(const Arguments *arguments, Error *error) {
    Study study;
    if (arguments->count == 0) {
        list_studies(arguments);
        return STATUS_OK;
    }
    if (!study_find(arguments->operands[0], &study))
        return FAIL(error, STATUS_BAD_INPUT, "there is no experiment '%s'; 'keysieve experiment' lists them",
                    arguments->operands[0]);
    SCOPED_WORKBENCH(workbench);
    SCOPED_SWEEP(plan);
    SCOPED_RUN_LIST(runs);
    TRY(arguments_open_workbench(arguments, &workbench, error));
    if (arguments->count == 1) TRY(study_add(&study, &workbench, study.workload, &arguments->params, &plan, error));
    for (int i = 1; i < arguments->count; i++)
        TRY(study_add(&study, &workbench, arguments->operands[i], &arguments->params, &plan, error));
    TRY(sweep_check_applied(arguments, &plan, error));
    if (arguments_have(arguments, "output")) TRY(pending_file_check(settings_get(&arguments->flags, "output"), error));
    SCOPED_ARENA(arena);
    RunIds ids;
    TRY(sweep_perform(&workbench, &plan, "experiment", &arena, &ids, error));
    TRY(run_list_load(&runs, workbench.store, ids, error));
    return present(arguments, &study, RUNS_OF(runs), error);
}

static const Flag FLAGS[] = {
    {"output", "FILE", "also export the figure, as export does", 'o'}, FLAG_DB, FLAG_JSON, {0}};

const Command EXPERIMENT_COMMAND = {
    .name = "experiment",
    .operands = "[NAME [WORKLOAD]...]",
    .summary = "Lists the ready-made experiments, or runs one; parameters replace its own lists",
    .fewest = 0,
    .most = ANY_NUMBER,
    .flags = FLAGS,
    .takes_params = true,
    .run = experiment};
