#include "engine/workloads/formats/pending_file.h"

#include <errno.h>
#include <libgen.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/input_files.h"

enum { MOST_ATTEMPTS = 100 };

static Status refuse(const char *path, int cause, Error *error) {
    const bool machine = cause == ENOSPC || cause == EDQUOT || cause == EIO || cause == EFBIG;
    return FAIL(error, machine ? STATUS_FAILED : STATUS_BAD_INPUT, "cannot write %s: %s", path, strerror(cause));
}

// A command that does not open the run database must not replace it either.
static bool is_database(const char *path) {
    static const char MAGIC[] = "SQLite format 3";
    char start[sizeof MAGIC] = "";
    FILE *file = fopen(path, "re");
    if (!file) return false;
    const bool matches = fread(start, sizeof start, 1, file) == 1 && memcmp(start, MAGIC, sizeof MAGIC) == 0;
    fclose(file);
    return matches;
}

Status pending_file_check(const char *path, Error *error) {
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return FAIL(error, STATUS_BAD_INPUT, "cannot write %s: it is not a regular file", path);
    if (!*path || strlen(path) + 48 > PATH_MAX) return refuse(path, *path ? ENAMETOOLONG : ENOENT, error);
    if (input_files_have(path))
        return FAIL(error, STATUS_BAD_INPUT, "cannot write %s: this command reads it, so name another output", path);
    if (is_database(path))
        return FAIL(error, STATUS_BAD_INPUT, "cannot write %s: it is a database, so name another output", path);
    char resolved[PATH_MAX];
    if (!realpath(path, resolved)) snprintf(resolved, sizeof resolved, "%s", path);
    return access(dirname(resolved), W_OK) == 0 ? STATUS_OK : refuse(path, errno, error);
}

Status pending_file_open(PendingFile *file, const char *path, Error *error) {
    TRY(pending_file_check(path, error));
    if (!realpath(path, file->path)) snprintf(file->path, PATH_MAX, "%s", path); // a link keeps pointing at the file
    const char *slash = strrchr(file->path, '/');
    const int folder_length = slash ? (int)(slash + 1 - file->path) : 0;
    for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        snprintf(file->temporary, PATH_MAX, "%.*s.keysieve-%d-%d.part", folder_length, file->path, getpid(), attempt);
        file->stream = fopen(file->temporary, "wxe");
        if (file->stream || errno != EEXIST) break;
    }
    return file->stream ? STATUS_OK : refuse(path, errno, error);
}

Status pending_file_commit(PendingFile *file, Error *error) {
    bool whole = fflush(file->stream) == 0 && !ferror(file->stream) && fsync(fileno(file->stream)) == 0;
    whole = fclose(file->stream) == 0 && whole;
    file->stream = NULL;
    if (whole && rename(file->temporary, file->path) == 0) return STATUS_OK;
    const int cause = errno ? errno : EIO;
    unlink(file->temporary);
    return refuse(file->path, cause, error);
}

void pending_file_abandon(PendingFile *file) {
    if (!file->stream) return;
    fclose(file->stream);
    file->stream = NULL;
    unlink(file->temporary);
}
