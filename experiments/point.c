#include "experiments/point.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "engine/methods/method.h"
#include "engine/replay/catalog.h"

static uint64_t hash_text(uint64_t hash, const char *text) {
    return XXH3_64bits_withSeed(text, strlen(text), hash);
}

static uint64_t hash_file(uint64_t hash, const struct stat *file) {
    const int64_t state[] = {file->st_size, file->st_mtim.tv_sec, file->st_mtim.tv_nsec};
    return XXH3_64bits_withSeed(state, sizeof state, hash);
}

uint64_t point_hash_files(uint64_t hash, const char *path) {
    struct stat file;
    DIR *folder = opendir(path);
    if (!folder) return stat(path, &file) == 0 ? hash_file(hash, &file) : hash;
    for (const struct dirent *entry; (entry = readdir(folder));) // added up, since the order is arbitrary
        if (fstatat(dirfd(folder), entry->d_name, &file, 0) == 0 && S_ISREG(file.st_mode))
            hash += hash_file(hash_text(0, entry->d_name), &file);
    closedir(folder);
    return hash;
}

PointId point_id(const Settings *resolved, const char *salt) {
    const ParamList params = catalog_all();
    const char *name = settings_get(resolved, "method");
    const Method *method = name ? method_find(name) : NULL;
    uint64_t hash = hash_text(hash_text(method ? method->revision : 0, KEYSIEVE_VERSION), salt);
    for (Setting each = {0}; settings_next(resolved, &each);) {
        if (strcmp(each.name, "backend") == 0) continue;
        hash = hash_text(hash_text(hash, each.name), each.value);
        const Param *param = catalog_find(&params, each.name);
        if (param && param->type == PARAM_PATH && param_word_index(param->words, each.value) < 0)
            hash = point_hash_files(hash, each.value);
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
