// Each filter is one range of an index. Its runs are marked in an array by id, which is several times faster than
// letting SQLite intersect the sets.
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "db/filter.h"
#include "db/sql.h"
#include "engine/base/param.h"

typedef struct {
    Store *store;
    int64_t last_id;
    uint8_t *marked, *excluded; // [last_id + 1]
} Search;

// Rows of run, text and number for a filter's name, which is bound to ?1.
static const char *rows_for(const char *name) {
    if (strcmp(name, "id") == 0) return "SELECT id AS run, id AS text, id AS number FROM runs";
    if (strcmp(name, "tag") == 0) return "SELECT run, tag AS text, NULL AS number FROM tags";
    if (strcmp(name, "note") == 0) return "SELECT id AS run, note AS text, NULL AS number FROM runs";
    return "SELECT run, text, number FROM fields WHERE name = ?1";
}

// `condition` may use the text as ?2 and the number as ?3.
static Status mark(Search *search, const char *name, const char *condition, const char *text, double number,
                   Error *error) {
    char sql[256];
    snprintf(sql, sizeof sql, "SELECT run FROM (%s) WHERE %s", rows_for(name), condition);
    SCOPED_STATEMENT(select);
    TRY(sql_prepare(search->store, sql, &select, error));
    sql_bind(select, "ttr", name, text, number);
    int code = 0;
    while (sql_next(select, &code)) {
        const int64_t run = sqlite3_column_int64(select, 0);
        if (run >= 0 && run <= search->last_id) search->marked[run] = 1;
    }
    return sql_done(search->store, code, error);
}

static Status mark_equal(Search *search, const char *name, const char *text, Error *error) {
    double number = 0;
    TRY(mark(search, name, "number IS NULL AND text = ?2", text, NAN, error));
    if (!param_number(text, &number)) return STATUS_OK;
    // A budget of 1 is one key, and not 100%.
    const char *condition = strcmp(text, "1") == 0      ? "number = ?3 AND text IS NOT '100%'"
                            : strcmp(text, "100%") == 0 ? "number = ?3 AND text IS NOT '1'"
                                                        : "number = ?3";
    return mark(search, name, condition, text, number, error);
}

// A value with commas matches as a whole, and so does each of its parts.
static Status mark_any(Search *search, const Filter *filter, Error *error) {
    TRY(mark_equal(search, filter->name, filter->value, error));
    if (!strchr(filter->value, ',')) return STATUS_OK;
    SCOPED_ARENA(arena);
    char *rest = arena_copy_text(&arena, filter->value);
    TRY(arena_check(&arena, error));
    for (char *part; (part = strtok_r(rest, ",", &rest));) TRY(mark_equal(search, filter->name, part, error));
    return STATUS_OK;
}

static Status apply(Search *search, const char *text, Error *error) {
    static const char *const CONDITIONS[] = {[IS_BELOW] = "number < ?3",
                                             [IS_AT_MOST] = "number <= ?3",
                                             [IS_ABOVE] = "number > ?3",
                                             [IS_AT_LEAST] = "number >= ?3",
                                             [IS_CONTAINING] = "instr(text, ?2)"};
    Filter filter;
    TRY(filter_parse(text, &filter, error));
    memset(search->marked, 0, search->last_id + 1);
    const char *condition = CONDITIONS[filter.relation];
    TRY(condition ? mark(search, filter.name, condition, filter.value, filter.number, error)
                  : mark_any(search, &filter, error));
    const uint8_t unwanted = filter.relation == IS_UNEQUAL;
    for (int64_t id = 0; id <= search->last_id; id++) search->excluded[id] |= search->marked[id] == unwanted;
    return STATUS_OK;
}

static Status collect(const Search *search, int limit, RunIds *found, Error *error) {
    SCOPED_STATEMENT(select);
    TRY(sql_prepare(search->store, "SELECT id FROM runs WHERE deleted IS NULL AND id > 0 ORDER BY id DESC", &select,
                    error));
    int code = 0;
    while (sql_next(select, &code)) {
        const int64_t id = sqlite3_column_int64(select, 0);
        if (id <= search->last_id && !search->excluded[id]) found->ids[found->count++] = id;
        if (found->count == limit) return STATUS_OK;
    }
    return sql_done(search->store, code, error);
}

Status store_find(Store *store, const RunQuery *query, Arena *arena, RunIds *found, Error *error) {
    SCOPED_ROLLBACK(store);
    SCOPED_ARENA(scratch);
    Search search = {.store = store};
    TRY(sql_execute(store, "BEGIN", error));
    TRY(sql_integer(store, "SELECT max(id) FROM runs WHERE id > 0", &search.last_id, error));
    if (search.last_id >= INT32_MAX)
        return FAIL(error, STATUS_BAD_INPUT, "database %s has impossible ids", store->path);
    const int most = (int)search.last_id + 1, limit = query->limit > 0 && query->limit < most ? query->limit : most;
    search.marked = ARENA_NEW(&scratch, uint8_t, most);
    search.excluded = ARENA_NEW(&scratch, uint8_t, most);
    *found = (RunIds){.ids = ARENA_NEW(arena, int64_t, limit)};
    TRY(arena_check(&scratch, error));
    TRY(arena_check(arena, error));
    for (int i = 0; i < query->filter_count; i++) TRY(apply(&search, query->filters[i], error));
    return collect(&search, limit, found, error);
}

Status store_find_newest(Store *store, const char *name, const char *text, int64_t *id, Error *error) {
    SCOPED_STATEMENT(select);
    TRY(sql_prepare(store,
                    "SELECT max(id) FROM fields CROSS JOIN runs ON id = run"
                    "  WHERE name = ? AND number IS NULL AND text = ? AND deleted IS NULL",
                    &select, error));
    sql_bind(select, "tt", name, text);
    if (sqlite3_step(select) != SQLITE_ROW) return sql_fail(store, error);
    *id = sqlite3_column_int64(select, 0);
    return STATUS_OK;
}
