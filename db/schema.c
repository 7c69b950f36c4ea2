// The tables. docs/database.md describes them for people who write SQL.
#include <stdio.h>

#include "db/sql.h"

enum { APPLICATION_ID = 0x4B535645, VERSION = 1 }; // "KSVE"

#define FIELD(section, column, name)                                                                                   \
    ", (SELECT " column " FROM fields WHERE run = id AND section = '" section "' AND name = '" name "') AS \"" name "\""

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
    "  PRIMARY KEY (run, tag)) WITHOUT ROWID;"
    "CREATE VIEW results AS SELECT id, datetime(created, 'unixepoch') AS created"
    FIELD("param", "text", "source") FIELD("param", "text", "method")
    FIELD("fact", "text", "backend") FIELD("fact", "text", "device") FIELD("fact", "number", "keys")
    FIELD("param", "text", "budget") FIELD("param", "number", "bits")
    FIELD("metric", "number", "recall") FIELD("metric", "number", "mass") FIELD("metric", "number", "mass_exact")
    FIELD("metric", "number", "cosine") FIELD("metric", "number", "needle_recall")
    FIELD("metric", "number", "accuracy") FIELD("metric", "number", "residual")
    FIELD("metric", "number", "bytes_read") FIELD("metric", "number", "survival")
    FIELD("timing", "number", "step_us") FIELD("timing", "number", "dense_us")
    ", note FROM runs WHERE deleted IS NULL;";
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
    char marks[128];
    snprintf(marks, sizeof marks, "PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT", APPLICATION_ID,
             VERSION);
    TRY(sql_execute(store, TABLES, error));
    return sql_execute(store, marks, error);
}
