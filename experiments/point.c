#include "experiments/point.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "engine/methods/method.h"
#include "engine/replay/by_layer.h"
#include "engine/replay/cache_key.h"
#include "engine/replay/catalog.h"

static uint64_t hash_text(uint64_t hash, const char *text) {
    return XXH3_64bits_withSeed(text, strlen(text), hash);
}

static uint64_t hash_input(uint64_t hash, const ParamList *params, const Settings *settings, Setting setting) {
    for (int layer = -1; strcmp(setting.name, "by-layer") == 0 && (layer = by_layer_next(settings, layer)) >= 0;) {
        Settings own;
        if (by_layer_own(settings, layer, &own, &(Error){0}) != STATUS_OK) continue;
        for (Setting each = {0}; settings_next(&own, &each);) hash = hash_input(hash, params, &own, each);
    }
    const Param *param = catalog_find(params, setting.name);
    const bool is_file = param && param->type == PARAM_PATH && param_word_index(param->words, setting.value) < 0;
    return is_file ? key_with_file(hash, setting.value) : hash;
}

uint64_t point_hash_inputs(uint64_t hash, const Settings *settings) {
    const ParamList params = catalog_all();
    for (Setting each = {0}; settings_next(settings, &each);) hash = hash_input(hash, &params, settings, each);
    return hash;
}

PointId point_id(const Settings *resolved, const char *salt) {
    const ParamList params = catalog_all();
    const char *name = settings_get(resolved, "method");
    const Method *method = name ? method_find(name) : NULL;
    uint64_t hash = hash_text(hash_text(method ? method->revision : 0, KEYSIEVE_VERSION), salt);
    for (Setting each = {0}; settings_next(resolved, &each);) {
        if (strcmp(each.name, "backend") == 0) continue;
        hash = hash_input(hash_text(hash_text(hash, each.name), each.value), &params, resolved, each);
    }
    PointId id;
    snprintf(id.text, sizeof id.text, "p%016" PRIx64, hash); // the letter keeps filters from reading it as a number
    return id;
}

Status point_find(Store *store, const char *fact, PointId id, Result *result, Error *error) {
    int64_t run = 0;
    result_free(result);
    TRY(store_find_newest(store, fact, id.text, &run, error));
    return run ? store_load(store, run, result, error) : STATUS_OK;
}
