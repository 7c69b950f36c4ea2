#include "engine/replay/plan_file.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/spelling.h"
#include "engine/base/tensor_set.h"
#include "engine/replay/by_layer.h"
#include "engine/replay/catalog.h"
#include "engine/workloads/formats/open_file.h"
#include "engine/workloads/formats/pending_file.h"

#define PLAN_FORMAT "keysieve-plan"
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

enum { PLAN_VERSION = 1, MOST_PLAN_BYTES = 1 << 20 };

static Status read_json(const char *path, json_t **plan, Error *error) {
    SCOPED_TENSOR_SET(files);
    Storage file;
    TRY(open_file_add(&files, path, &file, error));
    if (file.size > MOST_PLAN_BYTES) return FAIL(error, STATUS_BAD_INPUT, "it is too large to be a plan");
    char *text = ARENA_NEW(&files.arena, char, file.size + 1);
    TRY(arena_check(&files.arena, error));
    TRY(storage_copy(&file, 0, file.size, text, error));
    const size_t mark = strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0 ? strlen(BYTE_ORDER_MARK) : 0;
    json_error_t fault;
    *plan = json_loadb(text + mark, file.size - mark, JSON_REJECT_DUPLICATES, &fault);
    return *plan ? STATUS_OK
                 : FAIL(error, STATUS_BAD_INPUT, "line %d is not JSON in UTF-8: %s", fault.line, fault.text);
}

static Status check_fields(json_t *plan, Error *error) {
    const char *format = json_string_value(json_object_get(plan, "format"));
    if (!format || strcmp(format, PLAN_FORMAT) != 0)
        return FAIL(error, STATUS_BAD_INPUT, "it lacks \"format\": \"" PLAN_FORMAT "\"");
    if (json_number_value(json_object_get(plan, "version")) != PLAN_VERSION)
        return FAIL(error, STATUS_BAD_INPUT, "this keysieve reads only plans with \"version\": %d", PLAN_VERSION);
    const char *name = NULL;
    const json_t *value = NULL;
    json_object_foreach(plan, name, value) {
        if (param_word_index("format|version|params|layers", name) < 0)
            return FAIL(error, STATUS_BAD_INPUT, "it has an unknown field \"%s\"", name);
        if (param_word_index("params|layers", name) >= 0 && !json_is_object(value))
            return FAIL(error, STATUS_BAD_INPUT, "\"%s\" must be an object", name);
    }
    return STATUS_OK;
}

static Status find_row(const char *typed, const Param **row, Error *error) {
    const ParamList all = catalog_all();
    Suggestion suggestion = {typed};
    for (int i = 0; i < all.count; i++) {
        *row = all.rows[i];
        const bool belongs = catalog_is_of_method(*row) && param_word_index("plan|by-layer", (*row)->name) < 0;
        if (!belongs && strcmp((*row)->name, "backend") != 0) continue;
        if (spelling_matches(typed, (*row)->name)) return STATUS_OK;
        suggestion_consider(&suggestion, (*row)->name);
    }
    return FAIL(error, STATUS_BAD_INPUT, "no method has a parameter \"%s\"%s", typed, suggestion.question);
}

static Status read_params(json_t *object, Settings *params, Error *error) {
    const char *name = NULL;
    const json_t *value = NULL;
    json_object_foreach(object, name, value) {
        const Param *row = NULL;
        TRY(find_row(name, &row, error));
        if (!json_is_string(value) && !json_is_number(value))
            return FAIL(error, STATUS_BAD_INPUT, "\"%s\" must be a string or a number", name);
        char text[PATH_MAX] = "";
        if (json_is_number(value)) json_dumpb(value, text, sizeof text - 1, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
        const char *typed = json_is_string(value) ? json_string_value(value) : text;
        char absolute[PATH_MAX];
        TRY(settings_set(params, row->name, row->type == PARAM_PATH && realpath(typed, absolute) ? absolute : typed,
                         error));
    }
    return STATUS_OK;
}

static Status read_layers(json_t *layers, Settings *params, Error *error) {
    const char *name = NULL;
    json_t *object = NULL;
    json_object_foreach(layers, name, object) {
        if (!*name || strlen(name) > 5 || name[strspn(name, "0123456789")] || !json_is_object(object))
            return FAIL(error, STATUS_BAD_INPUT, "\"layers\" holds an object for each layer's number, unlike \"%s\"",
                        name);
        Settings own = {0};
        TRY(read_params(object, &own, error));
        TRY(by_layer_add(params, (int)strtol(name, NULL, 10), &own, error));
    }
    return STATUS_OK;
}

static Status read_plan(const char *path, Settings *params, Error *error) {
    json_auto_t *plan = NULL;
    TRY(read_json(path, &plan, error));
    TRY(check_fields(plan, error));
    TRY(read_params(json_object_get(plan, "params"), params, error));
    TRY(read_layers(json_object_get(plan, "layers"), params, error));
    Settings resolved;
    TRY(catalog_resolve(params, KIND_ATTENTION, &resolved, error));
    for (Setting each = {0}; settings_next(params, &each);)
        if (!catalog_applied(&resolved, each.name))
            return FAIL(error, STATUS_BAD_INPUT, "\"%s\" does not apply to %s", each.name,
                        settings_get(&resolved, "method"));
    return settings_set(params, "method", settings_get(&resolved, "method"), error);
}

Status plan_file_expand(Settings *settings, Error *error) {
    const char *path = settings_get(settings, "plan");
    if (!path) return STATUS_OK;
    Settings params = {0};
    const Status status = read_plan(path, &params, error);
    if (status != STATUS_OK) error_add_context(error, "the plan %s", path);
    TRY(status);
    TRY(settings_merge(&params, settings, error));
    settings_remove(&params, "plan");
    *settings = params;
    return STATUS_OK;
}

// A value at its default is written too, so that the plan means the same whatever the defaults are.
static json_t *json_of_method(const Settings *settings) {
    const ParamList all = catalog_all();
    json_t *object = json_object();
    for (Setting each = {0}; settings_next(settings, &each);) {
        const Param *row = catalog_find(&all, each.name);
        if (!row || !catalog_is_of_method(row) || strcmp(each.name, "by-layer") == 0) continue;
        const bool is_count = !each.value[strspn(each.value, "0123456789")] && row->type < PARAM_CHOICE;
        json_t *value = is_count ? json_integer(strtoll(each.value, NULL, 10)) : json_string(each.value);
        if (json_object_set_new(object, each.name, value) == 0) continue;
        json_decref(object);
        return NULL;
    }
    return object;
}

Status plan_file_write(const Settings *resolved, const char *path, Error *error) {
    json_auto_t *layers = json_object();
    bool is_whole = true;
    for (int layer = -1; (layer = by_layer_next(resolved, layer)) >= 0;) {
        Settings own;
        char number[16];
        TRY(by_layer_own(resolved, layer, &own, error));
        snprintf(number, sizeof number, "%d", layer);
        is_whole &= json_object_set_new(layers, number, json_of_method(&own)) == 0;
    }
    json_auto_t *plan = json_pack("{s:s, s:i, s:o, s:O}", "format", PLAN_FORMAT, "version", PLAN_VERSION, "params",
                                  json_of_method(resolved), "layers", layers);
    if (!plan || !is_whole) return FAIL(error, STATUS_BAD_INPUT, "a plan can name only files whose paths are UTF-8");
    SCOPED_PENDING_FILE(output);
    TRY(pending_file_open(&output, path, error));
    json_dumpf(plan, output.stream, JSON_INDENT(2));
    fputc('\n', output.stream);
    return pending_file_commit(&output, error);
}
