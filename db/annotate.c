#include "db/annotate.h"

#include <inttypes.h>
#include <string.h>

#include "db/sql.h"

// `sql` takes a run as ?1, and may take the text as ?2.
static Status change_each(Store *store, RunIds runs, const char *sql, const char *text, Error *error) {
    SCOPED_ROLLBACK(store);
    SCOPED_STATEMENT(find);
    SCOPED_STATEMENT(change);
    TRY(sql_execute(store, "BEGIN IMMEDIATE", error));
    TRY(sql_prepare(store, "SELECT 1 FROM runs WHERE id = ?", &find, error));
    TRY(sql_prepare(store, sql, &change, error));
    for (int i = 0; i < runs.count; i++) {
        int code = 0;
        sql_bind(find, "i", runs.ids[i]);
        if (!sql_next(find, &code)) {
            TRY(sql_done(store, code, error));
            return FAIL(error, STATUS_BAD_INPUT, "there is no run %" PRId64 " in %s", runs.ids[i], store->path);
        }
        sql_bind(change, text ? "it" : "i", runs.ids[i], text);
        TRY(sql_run(store, change, error));
    }
    sql_finalize(&find);
    return sql_execute(store, "COMMIT", error);
}

Status store_tag(Store *store, RunIds runs, const char *tag, bool present, Error *error) {
    if (!*tag || strchr(tag, ','))
        return FAIL(error, STATUS_BAD_INPUT, "a tag is some text without commas, not '%s'", tag);
    return change_each(store, runs,
                       present ? "INSERT OR IGNORE INTO tags VALUES (?1, ?2)"
                               : "DELETE FROM tags WHERE run = ?1 AND tag = ?2",
                       tag, error);
}

Status store_note(Store *store, RunIds runs, const char *note, Error *error) {
    return change_each(store, runs, "UPDATE runs SET note = nullif(?2, '') WHERE id = ?1", note, error);
}

Status store_delete(Store *store, RunIds runs, bool deleted, Error *error) {
    return change_each(store, runs,
                       deleted ? "UPDATE runs SET deleted = coalesce(deleted, strftime('%s')) WHERE id = ?1"
                               : "UPDATE runs SET deleted = NULL WHERE id = ?1",
                       NULL, error);
}

Status store_annotation(Store *store, int64_t id, Arena *arena, Annotation *annotation, Error *error) {
    SCOPED_STATEMENT(select);
    TRY(sql_prepare(store,
                    "SELECT (SELECT group_concat(tag) FROM (SELECT tag FROM tags WHERE run = ?1 ORDER BY tag)),"
                    " (SELECT note FROM runs WHERE id = ?1)",
                    &select, error));
    sql_bind(select, "i", id);
    if (sqlite3_step(select) != SQLITE_ROW) return sql_fail(store, error);
    annotation->tags = arena_copy_text(arena, sql_text(select, 0));
    annotation->note = arena_copy_text(arena, sql_text(select, 1));
    return arena_check(arena, error);
}
