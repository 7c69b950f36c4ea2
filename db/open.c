#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "db/sql.h"
#include "engine/base/input_files.h"

enum { BUSY_MILLISECONDS = 120000 };

static const char *environment(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static Status make_folders(char *path, Error *error) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, 0700) != 0 && errno != EEXIST)
            return FAIL(error, STATUS_BAD_INPUT, "cannot make the folder %s: %s; name a database with --db", path,
                        strerror(errno));
        *slash = '/';
    }
    return STATUS_OK;
}

static Status choose_path(const char *given, char path[PATH_MAX], Error *error) {
    if (!given) given = environment("KEYSIEVE_DB");
    const char *data = environment("XDG_DATA_HOME"), *home = environment("HOME");
    if (data && *data != '/') data = NULL;
    if (!given && !data && !home) return FAIL(error, STATUS_BAD_INPUT, "HOME is unset; name a database with --db");
    // SQLite gives ":memory:" and "file:" meanings of their own, under which runs would be lost.
    const bool is_special = given && (*given == ':' || strncmp(given, "file:", 5) == 0);
    const int length = given  ? snprintf(path, PATH_MAX, "%s%s", is_special ? "./" : "", given)
                       : data ? snprintf(path, PATH_MAX, "%s/keysieve/runs.db", data)
                              : snprintf(path, PATH_MAX, "%s/.local/share/keysieve/runs.db", home);
    if (length == 0 || length >= PATH_MAX)
        return FAIL(error, STATUS_BAD_INPUT, "the database's path is empty or too long");
    return given ? STATUS_OK : make_folders(path, error);
}

static Status connect_to(Store *store, const char *path, Error *error) {
    TRY(choose_path(path, store->path, error));
    struct stat status; // SQLite takes a file of one byte for an empty one, and would overwrite it
    if (stat(store->path, &status) == 0 && (status.st_size == 1 || !S_ISREG(status.st_mode)))
        return FAIL(error, STATUS_BAD_INPUT, "%s is not a database; name another with --db", store->path);
    if (sqlite3_open_v2(store->path, &store->db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, NULL) != SQLITE_OK)
        return sql_fail(store, error);
    input_files_add(store->path);
    sqlite3_busy_timeout(store->db, BUSY_MILLISECONDS);
    // The rollback journal stays, because a write-ahead log does not work on NFS. Deleting it is what commits, and
    // only EXTRA waits until the deletion is on the disk.
    TRY(sql_execute(store, "PRAGMA foreign_keys = ON; PRAGMA synchronous = EXTRA", error));
    return schema_prepare(store, error);
}

Status store_open_unchanged(const char *path, Store **store, Error *error) {
    *store = calloc(1, sizeof **store);
    if (!*store) return FAIL(error, STATUS_FAILED, "out of memory");
    const Status status = connect_to(*store, path, error);
    if (status != STATUS_OK) {
        store_close(*store);
        *store = NULL;
    }
    return status;
}

Status store_open(const char *path, Store **store, Error *error) {
    TRY(store_open_unchanged(path, store, error));
    const Status status = schema_migrate(*store, error);
    if (status != STATUS_OK) {
        store_close(*store);
        *store = NULL;
    }
    return status;
}

const char *store_path(const Store *store) {
    return store->path;
}

void store_close(Store *store) {
    if (store) sqlite3_close(store->db);
    free(store);
}
