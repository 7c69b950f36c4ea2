#include "db/sql.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

void sql_describe(Store *store, Error *error) {
    const int code = sqlite3_errcode(store->db), cause = sqlite3_system_errno(store->db);
    const char *advice = code == SQLITE_CORRUPT || code == SQLITE_NOTADB
                             ? "it was left as it is, so name another with --db"
                         : (code == SQLITE_CANTOPEN || code == SQLITE_IOERR) && cause ? strerror(cause)
                                                                                      : NULL;
    error_describe(error, "database %s: %s%s%s", store->path, sqlite3_errmsg(store->db), advice ? "; " : "",
                   advice ? advice : "");
}

bool sql_is_users_fault(Store *store) {
    const int code = sqlite3_errcode(store->db);
    return code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_CANTOPEN || code == SQLITE_READONLY;
}

Status sql_execute(Store *store, const char *sql, Error *error) {
    return sqlite3_exec(store->db, sql, NULL, NULL, NULL) == SQLITE_OK ? STATUS_OK : sql_fail(store, error);
}

Status sql_prepare(Store *store, const char *sql, sqlite3_stmt **statement, Error *error) {
    return sqlite3_prepare_v2(store->db, sql, -1, statement, NULL) == SQLITE_OK ? STATUS_OK : sql_fail(store, error);
}

void sql_finalize(sqlite3_stmt **statement) {
    sqlite3_finalize(*statement);
    *statement = NULL;
}

void sql_bind(sqlite3_stmt *statement, const char *types, ...) {
    sqlite3_reset(statement);
    va_list values;
    va_start(values, types);
    for (int place = 1; *types; types++, place++) {
        if (*types == 'i') sqlite3_bind_int64(statement, place, va_arg(values, int64_t));
        if (*types == 'r') sqlite3_bind_double(statement, place, va_arg(values, double));
        if (*types == 't') sqlite3_bind_text(statement, place, va_arg(values, const char *), -1, SQLITE_STATIC);
    }
    va_end(values);
}

Status sql_run(Store *store, sqlite3_stmt *statement, Error *error) {
    return sql_done(store, sqlite3_step(statement), error);
}

Status sql_integer(Store *store, const char *sql, int64_t *integer, Error *error) {
    SCOPED_STATEMENT(statement);
    TRY(sql_prepare(store, sql, &statement, error));
    int code = 0;
    *integer = sql_next(statement, &code) ? sqlite3_column_int64(statement, 0) : 0;
    return code == SQLITE_ROW ? STATUS_OK : sql_done(store, code, error);
}

const char *sql_text(sqlite3_stmt *statement, int column) {
    const unsigned char *text = sqlite3_column_text(statement, column);
    return text ? (const char *)text : "";
}

double sql_real(sqlite3_stmt *statement, int column) {
    return sqlite3_column_type(statement, column) == SQLITE_NULL ? NAN : sqlite3_column_double(statement, column);
}

void sql_roll_back(Store *const *store) {
    if (!sqlite3_get_autocommit((*store)->db)) sqlite3_exec((*store)->db, "ROLLBACK", NULL, NULL, NULL);
}
