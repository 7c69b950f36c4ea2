#include "experiments/scripts.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/input_files.h"
#include "engine/base/text_list.h"
#include "engine/base/value_list.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static TextList allowed; // absolute paths
static Arena allowed_arena;

Status scripts_allow(const char *typed, Error *error) {
    SCOPED_ARENA(arena);
    ValueList list;
    TRY(value_list_parse(&(Param){.name = "script", .type = PARAM_PATH}, typed, &arena, &list, error));
    for (int i = 0; i < list.count; i++) {
        char path[PATH_MAX];
        if (!realpath(list.values[i], path))
            return FAIL(error, STATUS_BAD_INPUT, "cannot read the script %s: %s", list.values[i], strerror(errno));
        input_files_add(path);
        pthread_mutex_lock(&lock);
        const Status status = text_list_add(&allowed, path, &allowed_arena, error);
        pthread_mutex_unlock(&lock);
        TRY(status);
    }
    return STATUS_OK;
}

Status scripts_check(const char *script, Error *error) {
    if (!script) return STATUS_OK;
    char path[PATH_MAX];
    bool is_allowed = false;
    const bool exists = realpath(script, path) != NULL;
    pthread_mutex_lock(&lock);
    for (int i = 0; exists && i < allowed.count; i++) is_allowed |= strcmp(allowed.items[i], path) == 0;
    pthread_mutex_unlock(&lock);
    if (is_allowed) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "a script runs only when you name it; if you trust this one, give --script %s",
                script);
}
