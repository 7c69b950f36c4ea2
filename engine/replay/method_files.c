#include "engine/replay/method_files.h"

#include <stdio.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "engine/base/input_files.h"
#include "engine/replay/cache_key.h"
#include "engine/workloads/formats/container.h"

// NULL unless the parameter names a file.
static const char *path_of(const Param *param, const Settings *settings) {
    const char *path = settings_get(settings, param->name);
    return param->type == PARAM_PATH && path && param_word_index(param->words, path) < 0 ? path : NULL;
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

Status hash_method_files(Cache *cache, const Method *method, const Settings *settings, uint64_t *hash, Error *error) {
    *hash = 0;
    for (int table = 0; table < METHOD_TABLES; table++)
        for (const Param *param = method->params[table]; param && param->name; param++) {
            const char *path = path_of(param, settings);
            if (!path) continue;
            CacheEntry *entry = NULL;
            input_files_add(path);
            TRY(cache_enter(cache, NULL, key_with_file(key_with_text(1, path), path), sizeof *hash, &entry, error));
            if (!entry->ready) *(uint64_t *)entry->value = hash_contents(path);
            entry->ready = true;
            *hash = key_with_number(*hash, *(int64_t *)entry->value);
        }
    return STATUS_OK;
}

static bool is_read(const Param *param, const char *name) {
    int prefix_length = 0;
    sscanf(name, "layers.%*[0-9].%n", &prefix_length);
    return !*name || param_word_index(param->tensors, name + prefix_length) >= 0; // A bare .npy's array has no name.
}

static Status list_unused_in(const char *path, const Param *param, Arena *arena, TextList *unused, Error *error) {
    SCOPED_TENSOR_SET(set);
    Error cause;
    // The run has ended well, so it did not need a file that cannot be opened: all its layers were dense.
    if (tensor_set_add_file(&set, path, &cause) != STATUS_OK)
        return text_list_add(unused, arena_print(arena, "--%s", param->name), arena, error);
    for (int i = 0; i < set.count; i++)
        if (!is_read(param, set.tensors[i].name))
            TRY(text_list_add(unused, arena_print(arena, "%s of --%s", set.tensors[i].name, param->name), arena,
                              error));
    return STATUS_OK;
}

Status list_unused_tensors(const Method *method, const Settings *settings, Arena *arena, TextList *unused,
                           Error *error) {
    for (int table = 0; table < METHOD_TABLES; table++)
        for (const Param *param = method->params[table]; param && param->name; param++) {
            const char *path = param->tensors ? path_of(param, settings) : NULL;
            if (path) TRY(list_unused_in(path, param, arena, unused, error));
        }
    return STATUS_OK;
}
