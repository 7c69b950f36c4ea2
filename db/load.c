#include <inttypes.h>
#include <string.h>

#include "db/sql.h"
#include "engine/replay/declared_cost.h"

static Status load_fields(Store *store, Result *result, Error *error) {
    SCOPED_STATEMENT(select);
    TRY(sql_prepare(store, "SELECT section, name, text, number FROM fields WHERE run = ? ORDER BY place", &select,
                    error));
    sql_bind(select, "i", result->id);
    int code = 0;
    while (sql_next(select, &code)) {
        const char *section = sql_text(select, 0), *name = sql_text(select, 1);
        if (strcmp(section, "param") == 0) TRY(settings_set(&result->params, name, sql_text(select, 2), error));
        if (strcmp(section, "fact") == 0) TRY(settings_set(&result->facts, name, sql_text(select, 2), error));
        if (strcmp(section, "metric") == 0) values_set_if_known(&result->metrics, name, sql_real(select, 3));
        if (strcmp(section, "timing") == 0) values_set_if_known(&result->timings, name, sql_real(select, 3));
        if (strcmp(section, "stage") == 0) values_set_if_known(&result->stages, name, sql_real(select, 3));
    }
    return sql_done(store, code, error);
}

static Status load_points(Store *store, Result *result, Error *error) {
    SCOPED_STATEMENT(outline);
    SCOPED_STATEMENT(points);
    TRY(sql_prepare(
        store, "SELECT series, count(*), count(z), min(place) FROM points WHERE run = ? GROUP BY series ORDER BY 4",
        &outline, error));
    TRY(sql_prepare(store, "SELECT x, y, z FROM points WHERE run = ? AND place >= ? ORDER BY place", &points, error));
    sql_bind(outline, "i", result->id);
    int code = 0;
    while (sql_next(outline, &code)) {
        Series *series = NULL;
        TRY(result_add_series(result, sql_text(outline, 0), sqlite3_column_int(outline, 1),
                              sqlite3_column_int(outline, 2) > 0, &series, error));
        sql_bind(points, "ii", result->id, (int64_t)sqlite3_column_int64(outline, 3));
        for (int i = 0; i < series->count; i++) {
            if (sqlite3_step(points) != SQLITE_ROW) return sql_fail(store, error);
            series->x[i] = sql_real(points, 0);
            series->y[i] = sql_real(points, 1);
            if (series->group) series->group[i] = sql_real(points, 2);
        }
    }
    return sql_done(store, code, error);
}

static Status load(Store *store, int64_t id, Result *result, bool with_series, Error *error) {
    // Until this statement is stepped past its row, it holds a read lock, so the reads below see the same state of the
    // database.
    SCOPED_STATEMENT(select);
    TRY(sql_prepare(store, "SELECT created FROM runs WHERE id = ? AND deleted IS NULL", &select, error));
    sql_bind(select, "i", id);
    int code = 0;
    if (!sql_next(select, &code)) {
        TRY(sql_done(store, code, error));
        return FAIL(error, STATUS_BAD_INPUT, "there is no run %" PRId64 " in %s", id, store->path);
    }
    result->id = id;
    result->created = sqlite3_column_int64(select, 0);
    TRY(load_fields(store, result, error));
    TRY(result_check(result, error));
    TRY(declared_cost_mark(result, error)); // version 0.1 stored no such mark
    return with_series ? load_points(store, result, error) : STATUS_OK;
}

static Status load_or_clear(Store *store, int64_t id, Result *result, bool with_series, Error *error) {
    result_free(result);
    const Status status = load(store, id, result, with_series, error);
    if (status != STATUS_OK) result_free(result);
    return status;
}

Status store_load(Store *store, int64_t id, Result *result, Error *error) {
    return load_or_clear(store, id, result, true, error);
}

Status store_load_values(Store *store, int64_t id, Result *result, Error *error) {
    return load_or_clear(store, id, result, false, error);
}
