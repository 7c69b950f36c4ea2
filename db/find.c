// Each filter is one range of an index. Its runs are marked in an array by id, which is several times faster than
// letting SQLite intersect the sets.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "db/field_name.h"
#include "db/filter.h"
#include "db/sql.h"
#include "engine/base/metric.h"
#include "engine/base/value_list.h"
#include "engine/replay/catalog.h"
#include "engine/workloads/model_source.h"

typedef struct {
    Store *store;
    int64_t last_id;
    uint8_t *marked, *excluded; // [last_id + 1]
    int64_t matches;            // rows that have been marked so far
    Error *warning;
} RunSearch;

// Rows of run, text and number for a filter's name, which is bound to ?1.
static const char *rows_for(const char *name) {
    if (strcmp(name, "id") == 0) return "SELECT id AS run, id AS text, id AS number FROM runs";
    if (strcmp(name, "tag") == 0) return "SELECT run, tag AS text, NULL AS number FROM tags";
    if (strcmp(name, "note") == 0) return "SELECT id AS run, note AS text, NULL AS number FROM runs";
    return "SELECT run, text, number FROM fields WHERE name = ?1";
}

// `condition` may use the text as ?2 and the number as ?3.
static Status mark(RunSearch *search, const char *name, const char *condition, const char *text, double number,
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
        search->matches++;
    }
    return sql_done(search->store, code, error);
}

static Status mark_equal(RunSearch *search, const char *name, const char *text, Error *error) {
    double number = 0;
    TRY(mark(search, name, "number IS NULL AND text = ?2", text, NAN, error));
    char plain[NUMBER_TEXT_SIZE];
    if (!filter_number(text, &number)) return STATUS_OK;
    if (spelling_of_number(text, plain)) text = plain;
    // A budget of 1 is one key, and not 100%.
    const char *condition = strcmp(text, "1") == 0      ? "number = ?3 AND text IS NOT '100%'"
                            : strcmp(text, "100%") == 0 ? "number = ?3 AND text IS NOT '1'"
                                                        : "number = ?3";
    return mark(search, name, condition, text, number, error);
}

// The values of a parameter or metric that are words are few and known, so any other word is a slip.
static Status check_word(const Filter *filter, const Param *param, const char *word, Error *error) {
    char canonical[PARAM_TEXT_SIZE];
    if (param) {
        const Status status = param_parse(param, word, canonical, error);
        if (status != STATUS_OK) error_add_context(error, "the filter on %s", filter->name);
        return status;
    }
    if (!metric_find(filter->name) && strcmp(filter->name, "id") != 0) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "the filter on %s compares with '%s', which is not a number", filter->name,
                word);
}

// Under != a slip in free text would match every run.
static Status warn_of_close_value(RunSearch *search, const char *name, const char *text, Error *error) {
    char sql[256];
    snprintf(sql, sizeof sql, "SELECT DISTINCT text FROM (%s) WHERE number IS NULL", rows_for(name));
    SCOPED_STATEMENT(select);
    TRY(sql_prepare(search->store, sql, &select, error));
    sql_bind(select, "t", name);
    Suggestion suggestion = {text};
    int code = 0;
    while (sql_next(select, &code)) suggestion_consider(&suggestion, sql_text(select, 0));
    if (*suggestion.question)
        error_describe(search->warning, "no run has the %s '%s'%s", name, text, suggestion.question);
    return sql_done(search->store, code, error);
}

// A model's runs are also found by its name or folder without the prefix.
static Status mark_model(RunSearch *search, const char *source, Error *error) {
    const char *name = model_source_name(source) ? model_source_name(source) : source;
    char path[PATH_MAX];
    return mark(search, "source", "number IS NULL AND text = '" MODEL_PREFIX "' || ?2",
                realpath(name, path) ? path : name, NAN, error);
}

// The value is first looked for exactly as it was typed. A looser reading is tried only if no run has it, so an exact
// filter never changes its meaning.
static Status mark_item(RunSearch *search, const Filter *filter, char *item, Error *error) {
    const ParamList params = catalog_all();
    const Param *param = catalog_find(&params, filter->name);
    const int64_t before = search->matches;
    TRY(mark_equal(search, filter->name, item, error));
    if (strcmp(filter->name, "source") == 0) TRY(mark_model(search, item, error));
    item = spelling_trim(item);
    if (search->matches > before || filter_number(item, &(double){0})) return STATUS_OK;
    if (param && param->type < PARAM_CHOICE && strstr(item, "..")) {
        SCOPED_ARENA(arena);
        ValueList list;
        TRY(value_list_parse(param, item, &arena, &list, error));
        for (int i = 0; i < list.count; i++) TRY(mark_equal(search, filter->name, list.values[i], error));
        return STATUS_OK;
    }
    char path[PATH_MAX];
    if (param && param->type == PARAM_PATH)
        TRY(mark_equal(search, filter->name, realpath(item, path) ? path : item, error));
    else
        TRY(mark(search, filter->name,
                 "number IS NULL AND replace(text, '_', '-') = replace(?2, '_', '-') COLLATE NOCASE", item, NAN,
                 error));
    if (search->matches > before) return STATUS_OK;
    // A model's tasks are listed in Python alone, and the fact "dtype" is spelled as PyTorch spells it.
    if (*item && param_word_index("task|dtype", filter->name) < 0) TRY(check_word(filter, param, item, error));
    return search->warning ? warn_of_close_value(search, filter->name, item, error) : STATUS_OK;
}

// A value with commas matches as a whole, and so does each of its parts.
static Status mark_any(RunSearch *search, const Filter *filter, Error *error) {
    const ParamList params = catalog_all();
    const Param *param = catalog_find(&params, filter->name);
    Error doubt;
    if (param && search->warning && value_list_is_doubtful(param, filter->value, &doubt)) *search->warning = doubt;
    if (strchr(filter->value, ',')) TRY(mark_equal(search, filter->name, filter->value, error));
    SCOPED_ARENA(arena);
    char *rest = arena_copy_text(&arena, filter->value);
    TRY(arena_check(&arena, error));
    while (rest) TRY(mark_item(search, filter, strsep(&rest, ","), error));
    return STATUS_OK;
}

static Status apply(RunSearch *search, const char *text, Error *error) {
    static const char *const CONDITIONS[] = {[IS_BELOW] = "number < ?3",
                                             [IS_AT_MOST] = "number <= ?3",
                                             [IS_ABOVE] = "number > ?3",
                                             [IS_AT_LEAST] = "number >= ?3",
                                             [IS_CONTAINING] = "instr(text, ?2)"};
    Filter filter;
    TRY(filter_parse(text, &filter, error));
    const Filter typed = filter;
    TRY(store_field_name(search->store, typed.name, filter.name, error));
    memset(search->marked, 0, search->last_id + 1);
    search->matches = 0;
    const char *condition = CONDITIONS[filter.relation];
    TRY(condition ? mark(search, filter.name, condition, filter.value, filter.number, error)
                  : mark_any(search, &filter, error));
    if (filter.relation == IS_CONTAINING && !search->matches)
        TRY(mark(search, filter.name, "instr(lower(text), lower(trim(?2)))", filter.value, NAN, error));
    const uint8_t unwanted = filter.relation == IS_UNEQUAL;
    for (int64_t id = 0; id <= search->last_id; id++) search->excluded[id] |= search->marked[id] == unwanted;
    return STATUS_OK;
}

static Status fold_away(RunSearch *search, const char *origins, Error *error) {
    SCOPED_ARENA(arena);
    char *rest = arena_copy_text(&arena, origins);
    uint8_t *is_swept = ARENA_NEW(&arena, uint8_t, search->last_id + 1);
    TRY(arena_check(&arena, error));
    RunSearch sweeps = {.store = search->store, .last_id = search->last_id, .marked = is_swept};
    TRY(mark(&sweeps, "sweep", "number IS NULL", NULL, NAN, error));
    memset(search->marked, 0, search->last_id + 1);
    while (rest) TRY(mark_equal(search, "origin", strsep(&rest, ","), error));
    for (int64_t id = 0; id <= search->last_id; id++) search->excluded[id] |= search->marked[id] && !is_swept[id];
    return STATUS_OK;
}

static Status collect(const RunSearch *search, int limit, RunIds *found, Error *error) {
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
    RunSearch search = {.store = store, .warning = query->warning};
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
    if (query->folded) TRY(fold_away(&search, query->folded, error));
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
