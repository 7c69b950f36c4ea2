#include "experiments/model/runner.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "engine/base/numbers.h"
#include "engine/base/value_list.h"
#include "engine/methods/method.h"
#include "engine/replay/by_layer.h"
#include "engine/replay/cache_key.h"
#include "engine/replay/catalog.h"
#include "engine/replay/unused_tensors.h"
#include "engine/workloads/model_source.h"
#include "experiments/scripts.h"

// A run's settings, split as Python takes them.
typedef struct {
    Settings prompt; // the source, and those of MODEL_PARAMS that the task takes
    Settings method; // the rest
} ModelSettings;

static Status settings_of_wire(json_t *object, Settings *settings, Error *error) {
    SCOPED_ARENA(arena);
    const char *name = NULL;
    const json_t *value = NULL;
    json_object_foreach(object, name, value) TRY(settings_set(settings, name, wire_to_text(value, &arena), error));
    return arena_check(&arena, error);
}

static json_t *wire_of_settings(const Settings *settings) {
    json_t *object = json_object();
    for (Setting each = {0}; settings_next(settings, &each);)
        json_object_set_new(object, each.name, wire_of_text(each.value));
    return object;
}

// A path becomes absolute, so that the stored run can be repeated from any folder.
static json_t *wire_of_path(const char *prefix, const char *path) {
    char absolute[PATH_MAX], whole[PATH_MAX + sizeof MODEL_PREFIX];
    snprintf(whole, sizeof whole, "%s%s", prefix, realpath(path, absolute) ? absolute : path);
    return wire_of_text(whole);
}

// Asks Python about the prompts that the given source and lists stand for.
static Status ask_about_prompts(Workbench *workbench, const char *request, const Settings *given, json_t **reply,
                                Error *error) {
    const char *name = model_source_name(settings_get(given, "source"));
    if (!*name) return FAIL(error, STATUS_BAD_INPUT, "the model's name or folder is missing");
    json_auto_t *lists = json_pack("{s:[o]}", "source", wire_of_path(MODEL_PREFIX, name));
    for (const Param *row = MODEL_PARAMS; row->name; row++) {
        if (!settings_get(given, row->name)) continue;
        SCOPED_ARENA(arena);
        ValueList list;
        TRY(value_list_parse(row, settings_get(given, row->name), &arena, &list, error));
        if (list.count > 1 && strcmp(request, "resolve") == 0)
            return FAIL(error, STATUS_BAD_INPUT, "a run takes one --%s; 'keysieve evaluate' takes several", row->name);
        json_t *values = json_array();
        for (int i = 0; i < list.count; i++)
            json_array_append_new(values, row->type == PARAM_PATH ? wire_of_path("", list.values[i])
                                                                  : wire_of_text(list.values[i]));
        json_object_set_new(lists, row->name, values);
    }
    return connection_ask(&workbench->model, json_pack("{s:s, s:O}", "request", request, "lists", lists), NULL, reply,
                          error);
}

static Settings without_prompt(const Settings *given) {
    Settings rest = *given;
    for (const Param *row = MODEL_PARAMS; row->name; row++) settings_remove(&rest, row->name);
    return rest;
}

// `prompt` is resolved already. A model that is kept on the CPU keeps its method there too.
static Status resolve_method(Workbench *workbench, const Settings *given, ModelSettings *settings, Error *error) {
    const Settings typed = without_prompt(given);
    TRY(catalog_resolve(&typed, KIND_ATTENTION, &settings->method, error));
    settings_remove(&settings->method, "source");
    TRY(workbench_make_paths_absolute(&settings->method, error));
    const bool stays_on_cpu =
        settings_is(&settings->prompt, "device", "cpu") && settings_is(&settings->method, "backend", "auto");
    Backend *backend = NULL;
    TRY(engine_backend(workbench->engine, stays_on_cpu ? "cpu" : settings_get(&settings->method, "backend"), &backend,
                       error));
    return settings_set(&settings->method, "backend", backend->name, error);
}

static Status join(const ModelSettings *settings, Settings *resolved, Error *error) {
    *resolved = settings->prompt;
    return settings_merge(resolved, &settings->method, error);
}

// The prompt's files count by `inputs`, which is of their contents. So a file that gains rows keeps its earlier runs.
static Status identify(Workbench *workbench, const ModelSettings *settings, const char *inputs, PointId *id,
                       Error *error) {
    Backend *backend = NULL;
    TRY(engine_backend(workbench->engine, settings_get(&settings->method, "backend"), &backend, error));
    uint64_t hash = key_with_text(key_with_text(key_with_text(0, backend->name), backend->device), inputs);
    for (Setting each = {0}; settings_next(&settings->prompt, &each);)
        hash = key_with_text(key_with_text(hash, each.name), each.value);
    char salt[17];
    snprintf(salt, sizeof salt, "%016" PRIx64, hash);
    *id = point_id(&settings->method, salt);
    return STATUS_OK;
}

// The needle prompts of one setting make a grid, however many commands ran them.
static Status add_grid(Workbench *workbench, const ModelSettings *settings, Settings *facts, Error *error) {
    if (!settings_get(&settings->prompt, "depth")) return STATUS_OK;
    ModelSettings shared = *settings;
    settings_remove(&shared.prompt, "keys");
    settings_remove(&shared.prompt, "depth");
    settings_remove(&shared.prompt, "seed");
    PointId grid;
    TRY(identify(workbench, &shared, settings_get(facts, "input_hash"), &grid, error));
    return settings_set(facts, "grid", grid.text, error);
}

static Status resolve(Workbench *workbench, const Settings *given, ModelSettings *settings, Settings *facts,
                      PointId *id, Error *error) {
    json_auto_t *reply = NULL;
    *settings = (ModelSettings){0};
    TRY(ask_about_prompts(workbench, "resolve", given, &reply, error));
    TRY(settings_of_wire(json_object_get(reply, "prompt"), &settings->prompt, error));
    TRY(resolve_method(workbench, given, settings, error));
    SCOPED_ARENA(arena);
    const char *inputs = wire_to_text(json_object_get(reply, "inputs"), &arena);
    TRY(settings_set(facts, "input_hash", inputs, error));
    return identify(workbench, settings, inputs, id, error);
}

Status model_identify(Workbench *workbench, const Settings *given, Settings *resolved, PointId *id, Error *error) {
    ModelSettings settings;
    TRY(resolve(workbench, given, &settings, &(Settings){0}, id, error));
    return join(&settings, resolved, error);
}

static void read_values(json_t *object, Values *values) {
    const char *name = NULL;
    const json_t *value = NULL;
    json_object_foreach(object, name, value) values_set(values, name, json_number_value(value));
}

static Status read_series(json_t *object, Result *result, Error *error) {
    const char *name = NULL;
    const json_t *points = NULL;
    json_object_foreach(object, name, points) {
        const json_t *x = json_object_get(points, "x"), *y = json_object_get(points, "y");
        Series *series = NULL;
        TRY(result_add_series(result, name, (int)json_array_size(x), false, &series, error));
        for (int i = 0; i < series->count; i++) {
            series->x[i] = json_number_value(json_array_get(x, (size_t)i));
            series->y[i] = json_number_value(json_array_get(y, (size_t)i));
        }
    }
    return STATUS_OK;
}

// Those that need no Python. A task's own facts come afterwards, and may replace them.
static Status add_facts(const ModelSettings *settings, PointId id, Settings *facts, Error *error) {
    const Method *method = method_find(settings_get(&settings->method, "method"));
    const uint64_t files = point_hash_inputs(0, &settings->method);
    char files_hash[17];
    snprintf(files_hash, sizeof files_hash, "%016" PRIx64, files);
    const Setting known[] = {
        {"kind", "attention"},
        {"backend", settings_get(&settings->method, "backend")},
        {"build", KEYSIEVE_VERSION},
        {"data", "recorded"},
        {"model", model_source_name(settings_get(&settings->prompt, "source"))},
        {"departure", method->departure},
        {"files_hash", files ? files_hash : NULL},
        {"point", id.text},
    };
    for (int i = 0; i < COUNT_OF(known); i++)
        if (known[i].value) TRY(settings_set(facts, known[i].name, known[i].value, error));
    return settings_set_integer(facts, "revision", method->revision, error);
}

static Status add_unused(const Settings *method, int layer_count, Settings *facts, Error *error) {
    SCOPED_ARENA(arena);
    int *layers = ARENA_NEW(&arena, int, layer_count);
    TRY(arena_check(&arena, error));
    for (int layer = 0; layer < layer_count; layer++) layers[layer] = layer;
    TextList unused = {0};
    TRY(list_unused_tensors(method, layers, layer_count, &arena, &unused, error));
    char text[320]; // Long replies leave the other facts little room.
    text_list_join(&unused, ", ", text, sizeof text);
    return unused.count ? settings_set(facts, "unused", text, error) : STATUS_OK;
}

// The model's parameters, and all those of each layer that has its own.
static Status add_method(const Settings *method, json_t *request, Error *error) {
    json_auto_t *layers = json_object();
    for (int layer = -1; (layer = by_layer_next(method, layer)) >= 0;) {
        Settings all;
        Settings own = {0};
        const ParamList rows = catalog_all();
        TRY(by_layer_settings(method, layer, &all, error));
        for (Setting each = {0}; settings_next(&all, &each);)
            if (catalog_is_of_method(catalog_find(&rows, each.name)) || strcmp(each.name, "backend") == 0)
                TRY(settings_set(&own, each.name, each.value, error));
        char number[16];
        snprintf(number, sizeof number, "%d", layer);
        json_object_set_new(layers, number, wire_of_settings(&own));
    }
    json_object_set_new(request, "method", wire_of_settings(method));
    json_object_del(json_object_get(request, "method"), "by-layer");
    json_object_set(request, "layers", layers);
    return STATUS_OK;
}

Status model_run(Workbench *workbench, const Settings *given, const RunOptions *options, Result *result, Error *error) {
    if (options && (options->save_path || options->explain))
        return FAIL(error, STATUS_BAD_INPUT, "a model's run has no one layer to %s; 'keysieve capture' records some",
                    options->explain ? "explain" : "save");
    result_free(result);
    ModelSettings settings;
    PointId id;
    TRY(resolve(workbench, given, &settings, &result->facts, &id, error));
    TRY(scripts_check(settings_get(&settings.method, "script"), error));
    TRY(join(&settings, &result->params, error));
    TRY(add_facts(&settings, id, &result->facts, error));
    TRY(add_grid(workbench, &settings, &result->facts, error));
    json_auto_t *request = json_pack("{s:s, s:o, s:s}", "request", "run", "prompt", wire_of_settings(&settings.prompt),
                                     "inputs", settings_get(&result->facts, "input_hash"));
    TRY(add_method(&settings.method, request, error));
    json_auto_t *reply = NULL;
    TRY(connection_ask(&workbench->model, json_incref(request), options ? options->progress : NULL, &reply, error));
    result->created = time(NULL);
    read_values(json_object_get(reply, "metrics"), &result->metrics);
    read_values(json_object_get(reply, "timings"), &result->timings);
    if (result->timings.count && method_find(settings_get(&settings.method, "method"))->untuned)
        TRY(settings_set(&result->facts, "kernel", "untuned", error));
    TRY(settings_of_wire(json_object_get(reply, "facts"), &result->facts, error));
    TRY(add_unused(&settings.method, (int)json_integer_value(json_object_get(reply, "layer_count")), &result->facts,
                   error));
    return read_series(json_object_get(reply, "series"), result, error);
}

Status model_write_capture(Workbench *workbench, const Settings *given, int tokens, const char *path,
                           const Progress *progress, int *prompt_keys, Error *error) {
    json_auto_t *resolved = NULL;
    json_auto_t *reply = NULL;
    TRY(ask_about_prompts(workbench, "resolve", given, &resolved, error));
    json_t *request = json_pack("{s:s, s:O, s:i, s:o}", "request", "capture", "prompt",
                                json_object_get(resolved, "prompt"), "tokens", tokens, "file", wire_of_text(path));
    TRY(connection_ask(&workbench->model, request, progress, &reply, error));
    *prompt_keys = (int)json_integer_value(json_object_get(reply, "prompt_keys"));
    return STATUS_OK;
}

typedef struct {
    Workbench *workbench;
    ModelSettings settings; // with the prompt that is being added
    Status status;          // of the first setting that did not resolve
    Error cause;
} ModelPlanner;

static Status resolve_for_sweep(void *context, const Settings *given, Settings *resolved, Error *error) {
    ModelPlanner *planner = context;
    if (planner->status == STATUS_OK)
        planner->status = resolve_method(planner->workbench, given, &planner->settings, &planner->cause);
    if (planner->status != STATUS_OK) return FAIL(error, planner->status, "%s", planner->cause.message);
    return join(&planner->settings, resolved, error);
}

Status model_add_to_sweep(Sweep *sweep, Workbench *workbench, const char *source, const Settings *lists, Error *error) {
    Settings given = *lists;
    TRY(settings_set(&given, "source", source, error));
    json_auto_t *reply = NULL;
    TRY(ask_about_prompts(workbench, "expand", &given, &reply, error));
    const Settings method_lists = without_prompt(&given);
    Settings dense = catalog_without_method(&method_lists);
    TRY(settings_set(&dense, "method", "dense", error));
    size_t place = 0;
    json_t *prompt = NULL;
    json_array_foreach(json_object_get(reply, "prompts"), place, prompt) {
        ModelPlanner planner = {.workbench = workbench};
        TRY(settings_of_wire(prompt, &planner.settings.prompt, error));
        const Resolver resolver = {resolve_for_sweep, &planner};
        if (sweep->includes_dense) TRY(sweep_combine(sweep, &dense, &resolver, error));
        TRY(sweep_combine(sweep, &method_lists, &resolver, error));
        TRY(planner.status);
    }
    // No one run has this parameter: it has become their seeds, or their numbers in a file.
    return settings_set(&sweep->applied, "samples", "", error);
}
