// The files that a run's method parameters name, such as a basis, with those of the layers that have their own.
#pragma once

#include "engine/methods/method.h"
#include "engine/replay/cache.h"

typedef struct {
    const Param *param;
    const char *path;
    int layer; // the first whose own setting names it, or -1 if the run's does
} MethodFile;

typedef struct {
    int count;
    MethodFile *items;
} MethodFiles;

// `settings` are resolved. A file that several layers give to one parameter is listed once.
Status method_files_list(const Settings *settings, Arena *arena, MethodFiles *files, Error *error);

// Whether these settings, of one layer, give the file to its parameter, however they spell its path.
bool method_file_is_named(const MethodFile *file, const Settings *settings);

// A hash of their contents, or 0 if there are none. Each is read once for as long as it stays as it is.
Status method_files_hash(Cache *cache, MethodFiles files, uint64_t *hash, Error *error);

// A number that changes when one of them is written to.
uint64_t method_files_state(MethodFiles files);
