#include "engine/replay/method_files.h"

#include <stdio.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "engine/base/input_files.h"
#include "engine/replay/cache_key.h"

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
            const char *path = settings_get(settings, param->name);
            if (param->type != PARAM_PATH || !path || param_word_index(param->words, path) >= 0) continue;
            CacheEntry *entry = NULL;
            input_files_add(path);
            TRY(cache_enter(cache, NULL, key_with_file(key_with_text(1, path), path), sizeof *hash, &entry, error));
            if (!entry->ready) *(uint64_t *)entry->value = hash_contents(path);
            entry->ready = true;
            *hash = key_with_number(*hash, *(int64_t *)entry->value);
        }
    return STATUS_OK;
}
