// What the files of db/ share: the connection, and statements and transactions that clean up after themselves.
// Users' text reaches SQLite only as bound values.
#pragma once

#include <limits.h>
#include <sqlite3.h>

#include "db/store.h"

struct Store {
    sqlite3 *db;
    char path[PATH_MAX];
};

// Describes the connection's last failure, with the path.
void sql_describe(Store *store, Error *error);
bool sql_is_users_fault(Store *store);

static inline Status sql_fail(Store *store, Error *error) {
    sql_describe(store, error);
    return sql_is_users_fault(store) ? STATUS_BAD_INPUT : STATUS_FAILED;
}

Status sql_execute(Store *store, const char *sql, Error *error);

#define SCOPED_STATEMENT(name) SCOPED(sql_finalize) sqlite3_stmt *(name) = NULL
Status sql_prepare(Store *store, const char *sql, sqlite3_stmt **statement, Error *error);
void sql_finalize(sqlite3_stmt **statement);

// Binds a letter of `types` to each of ?1, ?2 and so on: i for int64_t, r for double (NaN is NULL), t for text, which
// may be NULL and must last until the statement has run. Rewinds the statement first.
void sql_bind(sqlite3_stmt *statement, const char *types, ...);

// Runs a statement that returns no rows.
Status sql_run(Store *store, sqlite3_stmt *statement, Error *error);

// The first column of the first row, or 0 if there is none.
Status sql_integer(Store *store, const char *sql, int64_t *integer, Error *error);

// while (sql_next(statement, &code)) { ... } and then TRY(sql_done(store, code, error)).
static inline bool sql_next(sqlite3_stmt *statement, int *code) {
    *code = sqlite3_step(statement);
    return *code == SQLITE_ROW;
}

static inline Status sql_done(Store *store, int code, Error *error) {
    return code == SQLITE_DONE ? STATUS_OK : sql_fail(store, error);
}

const char *sql_text(sqlite3_stmt *statement, int column); // "" for NULL
double sql_real(sqlite3_stmt *statement, int column);      // NaN for NULL

// Whatever transaction is still open when the scope ends is rolled back.
#define SCOPED_ROLLBACK(store) SCOPED(sql_roll_back) Store *const rolled_back = (store)
void sql_roll_back(Store *const *store);

// As store_open, but without a migration.
Status store_open_unchanged(const char *path, Store **store, Error *error);

// Creates the tables of an empty database, and refuses one that is foreign or newer.
Status schema_prepare(Store *store, Error *error);

// Gives the view "results" the columns that it lacks. A database that cannot be written stays as it is.
Status schema_migrate(Store *store, Error *error);
