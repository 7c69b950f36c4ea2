#include "engine/replay/calibrate.h"

#include <stdio.h>

#include "app/cli/command.h"
#include "app/cli/warning.h"
#include "cuda/cuda_backend.h"
#include "views/text.h"

enum { USUAL_SAMPLE = 1 << 17 };

typedef struct {
    Engine *engine;
    Workload **workloads;
    int count;
    Arena arena;
} OpenWorkloads;

static void inputs_close(OpenWorkloads *inputs) {
    for (int i = 0; i < inputs->count; i++) workload_close(inputs->workloads[i]);
    engine_destroy(inputs->engine);
    arena_free(&inputs->arena);
}

// Keeps the parameters that bear on a basis, and refuses the rest.
static Status resolve(const Arguments *arguments, const char *source, Settings *resolved, Error *error) {
    Settings given, all;
    TRY(arguments_settings(arguments, source, &given, error));
    TRY(catalog_resolve(&given, KIND_ATTENTION, &all, error));
    const ParamList rows = catalog_for(&all, KIND_ATTENTION);
    *resolved = (Settings){0};
    for (Setting each = {0}; settings_next(&all, &each);)
        if (catalog_find(&rows, each.name)->stage == STAGE_WORKLOAD ||
            param_word_index("bits|fit|fit-seed|backend", each.name) >= 0)
            TRY(settings_set(resolved, each.name, each.value, error));
    for (Setting each = {0}; settings_next(&arguments->params, &each);)
        if (!settings_get(resolved, each.name))
            return FAIL(error, STATUS_BAD_INPUT, "--%s does not apply to calibrate", each.name);
    return STATUS_OK;
}

static Status calibrate(const Arguments *arguments, Error *error) {
    const char *path = settings_get(&arguments->flags, "output");
    if (!path) return FAIL(error, STATUS_BAD_INPUT, "calibrate needs -o FILE");
    SCOPED(inputs_close) OpenWorkloads inputs = {0};
    Sources sources = {0};
    Settings settings = {0};
    Calibration calibration = {.sample = USUAL_SAMPLE};
    TRY(arguments_integer(arguments, "sample", 1, MOST_KEYS, &calibration.sample, error));
    for (int i = 0; i < arguments->count; i++)
        TRY(workload_expand(arguments->operands[i], &arguments->params, &inputs.arena, &sources, error));
    warn_of_skipped(&sources.skipped);
    inputs.workloads = ARENA_NEW(&inputs.arena, Workload *, sources.names.count);
    TRY(arena_check(&inputs.arena, error));
    for (int i = 0; i < sources.names.count; i++) {
        TRY(resolve(arguments, sources.names.items[i], &settings, error));
        TRY(workload_open(&settings, &inputs.workloads[i], error));
        inputs.count++;
        warn_of_unused(sources.names.items[i], &workload_info(inputs.workloads[i])->unused);
    }
    calibration.workloads = inputs.workloads;
    calibration.count = inputs.count;
    calibration.layers = settings_get(&settings, "layer");
    calibration.bits = settings_int(&settings, "bits", 0);
    calibration.seed = settings_int(&settings, "fit-seed", 0);
    calibration.refined = settings_is(&settings, "fit", "refined");

    Backend *backend = NULL;
    int layers = 0;
    TRY(engine_create(cuda_backend_open, &inputs.engine, error));
    TRY(engine_backend(inputs.engine, settings_get(&settings, "backend"), &backend, error));
    TRY(calibrate_basis(backend, &calibration, path, &layers, error));
    fprintf(stderr, "Fitted %d layer%s on %d workload%s. Use it with --basis FILE --bits %d --fit %s\n", layers,
            plural(layers), inputs.count, plural(inputs.count), calibration.bits, settings_get(&settings, "fit"));
    return STATUS_OK;
}

static const Flag FLAGS[] = {
    {"output", "FILE", "the basis file to write", 'o'},
    {"sample", "N", "most keys to fit on for each KV head (128K)"},
    {0},
};

const Command CALIBRATE_COMMAND = {.name = "calibrate",
                                   .operands = "WORKLOAD... -o FILE",
                                   .summary = "Fits an offline BinaryPC basis for --basis",
                                   .fewest = 1,
                                   .most = ANY_NUMBER,
                                   .flags = FLAGS,
                                   .takes_params = true,
                                   .run = calibrate};
