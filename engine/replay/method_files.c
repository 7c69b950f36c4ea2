#include "engine/replay/method_files.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "engine/base/input_files.h"
#include "engine/replay/by_layer.h"
#include "engine/replay/cache_key.h"

// NULL unless the parameter names a file.
static const char *path_of(const Param *param, const Settings *settings) {
    const char *path = settings_get(settings, param->name);
    return param->type == PARAM_PATH && path && param_word_index(param->words, path) < 0 ? path : NULL;
}

static bool is_same_file(const char *a, const char *b) {
    struct stat first, second;
    if (stat(a, &first) != 0 || stat(b, &second) != 0) return strcmp(a, b) == 0;
    return first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

bool method_file_is_named(const MethodFile *file, const Settings *settings) {
    const char *path = path_of(file->param, settings);
    return path && is_same_file(path, file->path);
}

static Status add_file(MethodFile file, Arena *arena, MethodFiles *files, Error *error) {
    for (int i = 0; i < files->count; i++)
        if (strcmp(files->items[i].param->name, file.param->name) == 0 && is_same_file(files->items[i].path, file.path))
            return STATUS_OK;
    MethodFile *items = ARENA_NEW(arena, MethodFile, files->count + 1);
    file.path = arena_copy_text(arena, file.path);
    TRY(arena_check(arena, error));
    for (int i = 0; i < files->count; i++) items[i] = files->items[i];
    items[files->count++] = file;
    files->items = items;
    return STATUS_OK;
}

static Status add_files(const Settings *settings, int layer, Arena *arena, MethodFiles *files, Error *error) {
    const Method *method = method_find(settings_get(settings, "method"));
    for (int table = 0; table < METHOD_TABLES; table++)
        for (const Param *param = method->params[table]; param && param->name; param++) {
            const char *path = path_of(param, settings);
            if (path) TRY(add_file((MethodFile){.param = param, .path = path, .layer = layer}, arena, files, error));
        }
    return STATUS_OK;
}

Status method_files_list(const Settings *settings, Arena *arena, MethodFiles *files, Error *error) {
    *files = (MethodFiles){0};
    TRY(add_files(settings, -1, arena, files, error));
    for (int layer = -1; (layer = by_layer_next(settings, layer)) >= 0;) {
        Settings own;
        TRY(by_layer_settings(settings, layer, &own, error));
        TRY(add_files(&own, layer, arena, files, error));
    }
    return STATUS_OK;
}

// A path that is not a readable file is hashed by its size and time. The method reports what is wrong with it later.
static uint64_t hash_contents(const char *path) {
    struct stat status;
    FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "re") : NULL;
    if (!file) return key_with_file(0, path);
    uint64_t hash = 0;
    char block[1 << 16];
    while (!feof(file) && !ferror(file)) hash = XXH3_64bits_withSeed(block, fread(block, 1, sizeof block, file), hash);
    fclose(file);
    return hash;
}

Status method_files_hash(Cache *cache, MethodFiles files, uint64_t *hash, Error *error) {
    *hash = 0;
    for (int i = 0; i < files.count; i++) {
        const char *path = files.items[i].path;
        CacheEntry *entry = NULL;
        input_files_add(path);
        TRY(cache_enter(cache, NULL, key_with_file(key_with_text(1, path), path), sizeof *hash, &entry, error));
        if (!entry->ready) *(uint64_t *)entry->value = hash_contents(path);
        entry->ready = true;
        *hash = key_with_number(*hash, *(int64_t *)entry->value);
    }
    return STATUS_OK;
}

uint64_t method_files_state(MethodFiles files) {
    uint64_t state = 0;
    for (int i = 0; i < files.count; i++) state = key_with_file(state, files.items[i].path);
    return state;
}
