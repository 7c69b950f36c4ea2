#include "experiments/workbench.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/replay/catalog.h"
#include "engine/workloads/model_source.h"
#include "experiments/model/runner.h"
#include "experiments/scripts.h"

static Status ask_script(void *connection, const char *script, json_t *request, const Progress *progress,
                         json_t **reply, Error *error) {
    json_auto_t *owned = request;
    TRY(scripts_check(script, error));
    json_object_set_new(owned, "request", json_string("script"));
    json_object_set_new(owned, "script", wire_of_text(script));
    return connection_ask(connection, json_incref(owned), progress, reply, error);
}

Status workbench_open(Workbench *workbench, const char *db_path, BackendOpener *open_cuda, Error *error) {
    *workbench = (Workbench){0};
    Status status = store_open(db_path, &workbench->store, error);
    if (status == STATUS_OK) status = engine_create(open_cuda, &workbench->engine, error);
    if (status == STATUS_OK)
        engine_host_scripts(workbench->engine, (ScriptHost){.ask = ask_script, .context = &workbench->model});
    else
        workbench_close(workbench);
    return status;
}

void workbench_close(Workbench *workbench) {
    if (workbench->engine) engine_destroy(workbench->engine);
    connection_close(&workbench->model);
    model_capture_close(&workbench->dived);
    store_close(workbench->store);
    *workbench = (Workbench){0};
}

static bool names_model(const Settings *given) {
    return model_source_name(settings_get(given, "source")) != NULL;
}

Status workbench_identify(Workbench *workbench, const Settings *given, Settings *resolved, PointId *id, Error *error) {
    if (names_model(given)) return model_identify(workbench, given, resolved, id, error);
    Backend *backend = NULL;
    Kind kind;
    TRY(engine_resolve(workbench->engine, given, resolved, &kind, error));
    TRY(engine_backend(workbench->engine, settings_get(resolved, "backend"), &backend, error));
    char salt[sizeof backend->device + 16];
    snprintf(salt, sizeof salt, "%s %s", backend->name, backend->device);
    *id = point_id(resolved, salt);
    return STATUS_OK;
}

static Status replay(Workbench *workbench, const Settings *given, const RunOptions *options, Result *result,
                     Error *error) {
    Settings resolved;
    PointId id;
    TRY(workbench_identify(workbench, given, &resolved, &id, error));
    TRY(engine_run(workbench->engine, given, options, result, error));
    return options && options->timing_only ? STATUS_OK : settings_set(&result->facts, "point", id.text, error);
}

static Status run_and_save(Workbench *workbench, const Settings *given, const Settings *labels,
                           const RunOptions *options, Result *result, Error *error) {
    TRY((names_model(given) ? model_run : replay)(workbench, given, options, result, error));
    if (labels) TRY(settings_merge(&result->facts, labels, error));
    return store_save(workbench->store, result, error);
}

Status workbench_run(Workbench *workbench, const Settings *given, const Settings *labels, const RunOptions *options,
                     Result *result, Error *error) {
    const Status status = run_and_save(workbench, given, labels, options, result, error);
    if (status != STATUS_OK) result_free(result);
    return status;
}

Status workbench_store_again(Workbench *workbench, const Settings *labels, Result *result, Error *error) {
    TRY(settings_merge(&result->facts, labels, error));
    TRY(settings_set_integer(&result->facts, "copy_of", result->id, error));
    result->id = 0;
    return store_save(workbench->store, result, error);
}

Status workbench_make_paths_absolute(Settings *settings, Error *error) {
    const ParamList params = catalog_all();
    for (int i = 0; i < params.count; i++) {
        const Param *param = params.rows[i];
        const char *value = settings_get(settings, param->name);
        char absolute[PATH_MAX];
        if (value && param->type == PARAM_PATH && param_word_index(param->words, value) < 0 &&
            realpath(value, absolute))
            TRY(settings_set(settings, param->name, absolute, error));
    }
    return STATUS_OK;
}
