// The tables. docs/reference/formats.md describes them for people who write SQL.
#include <stdio.h>

#include "db/results_view.h"
#include "db/sql.h"

enum { APPLICATION_ID = 0x4B535645, VERSION = 1 }; // "KSVE"

// clang-format off
static const char TABLES[] =
    "CREATE TABLE runs ("
    "  id INTEGER PRIMARY KEY AUTOINCREMENT,"
    "  token TEXT NOT NULL UNIQUE DEFAULT (lower(hex(randomblob(16)))),"
    "  created INTEGER NOT NULL,"
    "  note TEXT,"
    "  deleted INTEGER);"
    "CREATE TABLE fields ("
    "  run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,"
    "  place INTEGER NOT NULL,"
    "  section TEXT NOT NULL,"
    "  name TEXT NOT NULL,"
    "  text TEXT,"
    "  number REAL,"
    "  PRIMARY KEY (run, place)) WITHOUT ROWID;"
    "CREATE INDEX fields_by_value ON fields (name, number, text);"
    "CREATE TABLE points ("
    "  run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,"
    "  place INTEGER NOT NULL,"
    "  series TEXT NOT NULL,"
    "  x REAL, y REAL, z REAL,"
    "  PRIMARY KEY (run, place)) WITHOUT ROWID;"
    "CREATE TABLE tags ("
    "  run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,"
    "  tag TEXT NOT NULL,"
    "  PRIMARY KEY (run, tag)) WITHOUT ROWID;";
// clang-format on

static Status examine(Store *store, bool *is_empty, Error *error) {
    int64_t objects = 0, application = 0, version = 0;
    TRY(sql_integer(store, "SELECT count(*) FROM sqlite_schema", &objects, error));
    TRY(sql_integer(store, "PRAGMA application_id", &application, error));
    TRY(sql_integer(store, "PRAGMA user_version", &version, error));
    *is_empty = objects == 0 && application == 0 && version == 0;
    if (!*is_empty && application != APPLICATION_ID)
        return FAIL(error, STATUS_BAD_INPUT, "database %s belongs to another program; name another with --db",
                    store->path);
    if (version > VERSION)
        return FAIL(error, STATUS_BAD_INPUT,
                    "database %s is of version %lld, from a newer keysieve; this one reads version %d", store->path,
                    (long long)version, VERSION);
    return STATUS_OK;
}

Status schema_prepare(Store *store, Error *error) {
    SCOPED_ROLLBACK(store);
    bool is_empty = false;
    TRY(sql_execute(store, "BEGIN", error));
    TRY(examine(store, &is_empty, error));
    TRY(sql_execute(store, "COMMIT", error));
    if (!is_empty) return STATUS_OK;
    TRY(sql_execute(store, "BEGIN IMMEDIATE", error));
    TRY(examine(store, &is_empty, error)); // another process may have come first
    if (!is_empty) return STATUS_OK;
    char pragmas[128];
    snprintf(pragmas, sizeof pragmas, "PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT", APPLICATION_ID,
             VERSION);
    TRY(sql_execute(store, TABLES, error));
    TRY(results_view_create(store, error));
    return sql_execute(store, pragmas, error);
}

// The tables are as version 1 made them, and the view is derived from them. So the version stays, and an older keysieve
// can go on sharing the file.
Status schema_migrate(Store *store, Error *error) {
    if (sqlite3_db_readonly(store->db, "main") || results_view_is_current(store)) return STATUS_OK;
    SCOPED_ROLLBACK(store);
    Status status = sql_execute(store, "BEGIN IMMEDIATE", error);
    if (status == STATUS_OK) status = results_view_create(store, error);
    if (status == STATUS_OK) status = sql_execute(store, "COMMIT", error);
    // No command needs the view, so a folder that cannot be written, or a full disk, must not keep the runs from being
    // read.
    const int code = sqlite3_errcode(store->db);
    return code == SQLITE_READONLY || code == SQLITE_CANTOPEN || code == SQLITE_FULL || code == SQLITE_IOERR ? STATUS_OK
                                                                                                             : status;
}
