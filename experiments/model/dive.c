#include "experiments/model/dive.h"

#include "engine/base/numbers.h"

// Progress over all the layers, of which the engine sees one at a time.
typedef struct {
    const Progress *outer;
    double done;
} DiveProgress;

static bool report_survey(void *context, Stage stage, double done) {
    (void)stage, (void)done;
    const DiveProgress *overall = context;
    return !overall->outer || overall->outer->update(overall->outer->context, STAGE_STEP, overall->done);
}

static Status find_worst_layer(Engine *engine, const LayerChoice *layers, Focus focus, const Progress *progress,
                               Settings *replay, Error *error) {
    DiveProgress overall = {.outer = progress};
    RunOptions options = {.progress = &(Progress){report_survey, &overall}, .explain = true, .focus = focus};
    options.focus.skips_ranks = true;
    int worst = layers->numbers[0];
    double most = -1;
    for (int i = 0; i < layers->count; i++) {
        SCOPED_RESULT(result);
        overall.done = (double)i / layers->count;
        TRY(settings_set_integer(replay, "layer", layers->numbers[i], error));
        TRY(engine_run(engine, replay, &options, &result, error));
        const double missed = values_get(&result.metrics, "missed_mass");
        if (missed > most) worst = layers->numbers[i];
        most = MAX(most, missed);
    }
    return settings_set_integer(replay, "layer", worst, error);
}

Status model_dive(Workbench *workbench, const Settings *given, Focus focus, const Progress *progress, Result *result,
                  Error *error) {
    SCOPED_ARENA(arena);
    Settings replay;
    const WorkloadInfo *info = NULL;
    LayerChoice layers;
    TRY(model_capture(workbench, given, MOST_KEYS, progress, &workbench->dived, error));
    TRY(model_capture_settings(&workbench->dived, given, &replay, error));
    TRY(engine_source(workbench->engine, &replay, &info, error));
    TRY(workload_choose_layers(info, NULL, &arena, &layers, error));
    const int model_layers = info->model_layers;
    if (!settings_get(given, "layer"))
        TRY(find_worst_layer(workbench->engine, &layers, focus, progress, &replay, error));
    const RunOptions options = {.progress = progress, .explain = true, .focus = focus};
    TRY(engine_run(workbench->engine, &replay, &options, result, error));
    result->params = *given;
    values_set(&result->metrics, "layers", model_layers);
    return STATUS_OK;
}
