#include "engine/replay/cache_key.h"

#include <dirent.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "engine/workloads/formats/container.h"
#include "engine/workloads/formats/folder.h"

uint64_t key_with_text(uint64_t key, const char *text) {
    return XXH3_64bits_withSeed(text ? text : "", text ? strlen(text) + 1 : 0, key);
}

uint64_t key_with_number(uint64_t key, int64_t number) {
    return XXH3_64bits_withSeed(&number, sizeof number, key);
}

static uint64_t key_with_state(uint64_t key, const struct stat *file) {
    key = key_with_number(key_with_number(key, (int64_t)file->st_ino), file->st_size);
    // A copy can keep the size and the time of modification, but not the time of the last change.
    key = key_with_number(key_with_number(key, file->st_ctim.tv_sec), file->st_ctim.tv_nsec);
    return key_with_number(key_with_number(key, file->st_mtim.tv_sec), file->st_mtim.tv_nsec);
}

// PyTorch's shards end in .bin, and count only through their index.
static bool may_be_read(const char *name) {
    const char *dot = strrchr(name, '.');
    return folder_reads_file(name) || (dot && strcmp(dot, ".bin") == 0);
}

// Rewriting a file leaves its folder's time as it was. The files' keys are added up, since they come in any order.
static uint64_t key_with_path(uint64_t key, const char *path) {
    struct stat file;
    if (!path || stat(path, &file) != 0) return key;
    DIR *folder = S_ISDIR(file.st_mode) ? opendir(path) : NULL;
    if (!folder) return key_with_state(key, &file);
    uint64_t files = 0;
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder))
        if (may_be_read(entry->d_name) && fstatat(dirfd(folder), entry->d_name, &file, 0) == 0)
            files += key_with_state(key_with_text(0, entry->d_name), &file);
    closedir(folder);
    return key_with_number(key, (int64_t)files);
}

uint64_t key_with_file(uint64_t key, const char *path) {
    if (!path || !container_is_index(path)) return key_with_path(key, path);
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    return key_with_path(key, dirname(copy));
}

static uint64_t key_with_params(uint64_t key, const Param *table, const Settings *settings, Stage last) {
    for (; table && table->name; table++) {
        if (table->stage > last) continue;
        const char *value = settings_get(settings, table->name);
        key = key_with_text(key, value ? value : table->initial);
        if (table->type == PARAM_PATH) key = key_with_file(key, value);
    }
    return key;
}

uint64_t key_with_method(uint64_t key, const Method *method, const Settings *settings, Stage last) {
    for (int i = 0; i < METHOD_TABLES; i++) key = key_with_params(key, method->params[i], settings, last);
    return key_with_text(key, method->name);
}

uint64_t key_with_timing(uint64_t key, const Settings *settings) {
    return key_with_text(key_with_text(key, settings_get(settings, "timing")), settings_get(settings, "cache"));
}
