#include <math.h>
#include <time.h>

#include "db/sql.h"
#include "engine/base/param.h"

typedef struct {
    Store *store;
    sqlite3_stmt *insert;
    int64_t run, place;
} RowWriter;

static Status save_settings(RowWriter *rows, const char *section, const Settings *settings, Error *error) {
    for (Setting each = {0}; settings_next(settings, &each);) {
        double number = 0;
        if (!param_number(each.value, &number)) number = NAN;
        sql_bind(rows->insert, "iitttr", rows->run, rows->place++, section, each.name, each.value, number);
        TRY(sql_run(rows->store, rows->insert, error));
    }
    return STATUS_OK;
}

static Status save_values(RowWriter *rows, const char *section, const Values *values, Error *error) {
    for (int i = 0; i < values->count; i++) {
        sql_bind(rows->insert, "iitttr", rows->run, rows->place++, section, values->items[i].name, (const char *)NULL,
                 values->items[i].value);
        TRY(sql_run(rows->store, rows->insert, error));
    }
    return STATUS_OK;
}

static Status save_fields(Store *store, int64_t run, const Result *result, Error *error) {
    SCOPED_STATEMENT(insert);
    TRY(sql_prepare(store, "INSERT INTO fields VALUES (?, ?, ?, ?, ?, ?)", &insert, error));
    RowWriter rows = {.store = store, .insert = insert, .run = run};
    TRY(save_settings(&rows, "param", &result->params, error));
    TRY(save_settings(&rows, "fact", &result->facts, error));
    TRY(save_values(&rows, "metric", &result->metrics, error));
    TRY(save_values(&rows, "timing", &result->timings, error));
    return save_values(&rows, "stage", &result->stages, error);
}

static Status save_points(Store *store, int64_t run, const Result *result, Error *error) {
    SCOPED_STATEMENT(insert);
    TRY(sql_prepare(store, "INSERT INTO points VALUES (?, ?, ?, ?, ?, ?)", &insert, error));
    int64_t place = 0;
    for (const Series *series = result->series; series < result->series + result->series_count; series++)
        for (int i = 0; i < series->count; i++) {
            sql_bind(insert, "iitrrr", run, place++, series->name, series->x[i], series->y[i],
                     series->group ? series->group[i] : (double)NAN);
            TRY(sql_run(store, insert, error));
        }
    return STATUS_OK;
}

Status store_save(Store *store, Result *result, Error *error) {
    SCOPED_ROLLBACK(store);
    SCOPED_STATEMENT(insert);
    const int64_t now = time(NULL);
    TRY(result_check(result, error));
    TRY(sql_execute(store, "BEGIN IMMEDIATE", error));
    TRY(sql_prepare(store, "INSERT INTO runs (created) VALUES (?)", &insert, error));
    sql_bind(insert, "i", now);
    TRY(sql_run(store, insert, error));
    const int64_t run = sqlite3_last_insert_rowid(store->db);
    TRY(save_fields(store, run, result, error));
    TRY(save_points(store, run, result, error));
    TRY(sql_execute(store, "COMMIT", error));
    result->id = run;
    result->created = now;
    return STATUS_OK;
}

// A transaction that inserts nothing writes nothing, so a resumed sweep does not wait for the disk.
Status store_note_reuse(Store *store, int64_t id, const Settings *labels, Error *error) {
    if (sqlite3_db_readonly(store->db, "main")) return STATUS_OK;
    SCOPED_ROLLBACK(store);
    SCOPED_STATEMENT(insert);
    TRY(sql_execute(store, "BEGIN IMMEDIATE", error));
    TRY(sql_prepare(
        store,
        "INSERT INTO fields SELECT ?1, (SELECT max(place) + 1 FROM fields WHERE run = ?1), 'reuse', ?2, ?3, NULL"
        "  WHERE NOT EXISTS (SELECT 1 FROM fields WHERE run = ?1 AND +name = ?2 AND text = ?3)",
        &insert, error));
    for (Setting each = {0}; settings_next(labels, &each);) {
        sql_bind(insert, "itt", id, each.name, each.value);
        TRY(sql_run(store, insert, error));
    }
    return sql_execute(store, "COMMIT", error);
}
