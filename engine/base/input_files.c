#include "engine/base/input_files.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

// A tree of resolved paths. Inodes are looked up only when they are compared, since a deleted file's is used again.
static void *paths;
static bool is_tracking;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int compare_paths(const void *a, const void *b) {
    return strcmp(a, b);
}

void input_files_track(void) {
    is_tracking = true;
}

void input_files_add(const char *path) {
    char *resolved = is_tracking ? realpath(path, NULL) : NULL;
    if (!resolved) return;
    pthread_mutex_lock(&lock);
    char *const *kept = (char *const *)tsearch(resolved, &paths, compare_paths);
    if (!kept || *kept != resolved) free(resolved);
    pthread_mutex_unlock(&lock);
}

void input_files_remove(const char *path) {
    char *resolved = realpath(path, NULL);
    if (!resolved) return;
    pthread_mutex_lock(&lock);
    char *const *node = (char *const *)tfind(resolved, &paths, compare_paths);
    char *kept = node ? *node : NULL;
    if (kept) tdelete(resolved, &paths, compare_paths);
    pthread_mutex_unlock(&lock);
    free(kept);
    free(resolved);
}

typedef struct {
    struct stat file;
    bool is_found;
} Wanted;

static void compare_file(const void *node, VISIT visit, void *context) {
    Wanted *wanted = context;
    struct stat input;
    if ((visit == postorder || visit == leaf) && stat(*(const char *const *)node, &input) == 0)
        wanted->is_found |= input.st_dev == wanted->file.st_dev && input.st_ino == wanted->file.st_ino;
}

bool input_files_have(const char *path) {
    Wanted wanted = {0};
    if (stat(path, &wanted.file) != 0) return false;
    pthread_mutex_lock(&lock);
    twalk_r(paths, compare_file, &wanted);
    pthread_mutex_unlock(&lock);
    return wanted.is_found;
}
