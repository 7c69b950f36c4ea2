#include "experiments/task.h"

#include <string.h>
#include <xxhash.h>

#include "engine/workloads/model_source.h"
#include "experiments/grid.h"
#include "experiments/model/dive.h"
#include "experiments/model/recommend.h"
#include "experiments/study.h"

uint64_t task_key(const Task *task) {
    const int numbers[] = {(int)task->kind, task->head, task->token};
    uint64_t key = XXH64(task->grid, strlen(task->grid), XXH64(numbers, sizeof numbers, task->inputs));
    key = XXH64(task->subject, strlen(task->subject), key);
    // A sum, so that the order of the settings does not matter. A name and its value lie side by side.
    for (Setting each = {0}; settings_next(&task->settings, &each);)
        key += XXH64(each.name, strlen(each.name) + 1 + strlen(each.value), 0);
    return key;
}

static Status recommend_on_model(Workbench *workbench, const RecommendRequest *request, Result *choice, RunList *runs,
                                 Error *error) {
    SCOPED_MODEL_RECOMMENDATION(found);
    TRY(recommend_model(workbench, request, &found, error));
    TRY(model_recommendation_runs(&found, runs, error));
    return found.confirmation.count ? result_copy(choice, found.confirmation.items[0], error) : STATUS_OK;
}

static Status find_recommendation(const Task *task, Workbench *workbench, const Progress *progress, Result *choice,
                                  RunList *frontier, Error *error) {
    SCOPED_ARENA(arena);
    SCOPED_RECOMMENDATION(found);
    RecommendRequest request = {.lists = task->settings, .cost = "bytes_read", .progress = progress};
    settings_remove(&request.lists, "source");
    // Explore has it open as one workload, even if it is a folder.
    TRY(text_list_add(&request.sources.names, settings_get(&task->settings, "source"), &arena, error));
    TRY(recommend_require(&request, task->subject, &arena, error));
    if (model_source_name(request.sources.names.items[0]))
        return recommend_on_model(workbench, &request, choice, frontier, error);
    TRY(recommend(workbench, &request, &found, error));
    *frontier = found.frontier;
    found.frontier = (RunList){0};
    if (!found.confirmation.count) return STATUS_OK;
    TRY(result_copy(choice, found.confirmation.items[0], error));
    values_set(&choice->metrics, "dense_bytes", found.dense_cost);
    values_set(&choice->metrics, "advised_bytes", found.cost);
    char layers[PARAM_TEXT_SIZE];
    recommendation_spell_layers(&found, layers);
    return *layers ? settings_set(&choice->facts, "failing_layers", layers, error) : STATUS_OK;
}

static Status gather(void *runs, const Result *result, bool was_stored, Error *error) {
    (void)was_stored;
    return run_list_add(runs, result, error);
}

static Status run_study(const Task *task, Workbench *workbench, const Progress *progress, RunList *runs, Error *error) {
    SCOPED_SWEEP(sweep);
    Study study;
    Settings changes = task->settings, labels = {0};
    if (!study_find(task->subject, &study))
        return FAIL(error, STATUS_BAD_INPUT, "there is no experiment '%s'", task->subject);
    settings_remove(&changes, "source");
    TRY(settings_set(&labels, "origin", "experiment", error));
    TRY(study_add(&study, workbench, settings_get(&task->settings, "source"), &changes, &sweep, error));
    return sweep_run(workbench, &sweep, &(SweepObserver){gather, runs, progress, &labels}, error);
}

// A model's run takes seconds or minutes, so one that is stored is not made again.
static Status perform_on_model(const Task *task, Workbench *workbench, const Progress *progress, Result *result,
                               Error *error) {
    if (task->kind == TASK_DIVE)
        return model_dive(workbench, &task->settings, (Focus){.head = task->head, .query = task->token}, progress,
                          result, error);
    Settings resolved;
    Settings labels = {0};
    PointId id;
    TRY(settings_set(&labels, "origin", task->origin, error));
    TRY(workbench_identify(workbench, &task->settings, &resolved, &id, error));
    TRY(point_find(workbench->store, "point", id, result, error));
    if (!result->id)
        return workbench_run(workbench, &task->settings, &labels, &(RunOptions){.progress = progress}, result, error);
    // The Runs screen hides runs that were made only for a chart, so the run on show needs an entry of its own.
    const bool surfaces =
        settings_is(&result->facts, "origin", ORIGIN_DETAIL) && strcmp(task->origin, ORIGIN_MAIN) == 0;
    return surfaces ? workbench_store_again(workbench, &labels, result, error) : STATUS_OK;
}

Status task_perform(const Task *task, Workbench *workbench, const Progress *progress, Result *result, RunList *runs,
                    Error *error) {
    if (task->kind == TASK_RECOMMEND) return find_recommendation(task, workbench, progress, result, runs, error);
    if (task->kind == TASK_STUDY) return run_study(task, workbench, progress, runs, error);
    if (model_source_name(settings_get(&task->settings, "source")))
        return perform_on_model(task, workbench, progress, result, error);
    const RunOptions options = {.progress = progress, .explain = task->kind == TASK_DIVE, .focus.head = task->head};
    Settings settings = task->settings, labels = {0};
    if (task->kind != TASK_RUN) TRY(settings_set(&settings, "timing", "off", error));
    if (task->kind == TASK_PREVIEW || task->kind == TASK_DIVE)
        return engine_run(workbench->engine, &settings, &options, result, error);
    if (task->origin) TRY(settings_set(&labels, "origin", task->origin, error));
    if (*task->grid) TRY(settings_set(&labels, task->kind == TASK_RUN ? "shown_grid" : "grid", task->grid, error));
    if (*task->grid && !settings_get(&settings, "depth")) TRY(grid_place_recording(&settings, &labels, error));
    return workbench_run(workbench, &settings, &labels, &options, result, error);
}
