#include "db/results_view.h"

#include <string.h>

#include "db/sql.h"
#include "engine/base/metric.h"
#include "engine/base/numbers.h"

typedef struct {
    const char *name;
    const char *sections; // of `fields`, as a list in SQL; NULL for a column of `runs`
    const char *type;     // "text" or "number"
} ViewColumn;

#define PARAM "'param'"
#define FACT "'fact'"
#define MEASURED "'metric', 'timing'"

// Queries may go by position, so the columns up to "note" stay as they are. The other rows of METRICS follow these.
static const ViewColumn COLUMNS[] = {
    {"source", PARAM, "text"},
    {"method", PARAM, "text"},
    {"backend", FACT, "text"},
    {"device", FACT, "text"},
    {"keys", FACT, "number"},
    {"budget", PARAM, "text"},
    {"bits", PARAM, "number"},
    {"recall", MEASURED, "number"},
    {"mass", MEASURED, "number"},
    {"mass_exact", MEASURED, "number"},
    {"cosine", MEASURED, "number"},
    {"needle_recall", MEASURED, "number"},
    {"accuracy", MEASURED, "number"},
    {"residual", MEASURED, "number"},
    {"bytes_read", MEASURED, "number"},
    {"survival", MEASURED, "number"},
    {"step_us", MEASURED, "number"},
    {"dense_us", MEASURED, "number"},
    {"note"},
    {"layer", PARAM, "text"},
    {"fit", PARAM, "text"},
    {"task", PARAM, "text"},
    {"seed", PARAM, "number"},
    {"model", FACT, "text"},
    {"data", FACT, "text"},
    {"origin", FACT, "text"},
    {"input_hash", FACT, "text"},
    {"point", FACT, "text"},
    {"omits", FACT, "text"},
};

static bool is_listed(const char *name) {
    for (int i = 0; i < COUNT_OF(COLUMNS); i++)
        if (strcmp(COLUMNS[i].name, name) == 0) return true;
    return false;
}

// The caller frees the text with sqlite3_free. NULL if memory runs out.
static char *spell(const char *before, void (*add)(sqlite3_str *, const ViewColumn *), const char *after) {
    sqlite3_str *sql = sqlite3_str_new(NULL);
    sqlite3_str_appendall(sql, before);
    for (int i = 0; i < COUNT_OF(COLUMNS); i++) add(sql, &COLUMNS[i]);
    for (const Metric *metric = METRICS; metric->name; metric++)
        if (!is_listed(metric->name)) add(sql, &(ViewColumn){metric->name, MEASURED, "number"});
    sqlite3_str_appendall(sql, after);
    return sqlite3_str_finish(sql);
}

static void add_name(sqlite3_str *sql, const ViewColumn *column) {
    sqlite3_str_appendf(sql, ", results.\"%w\"", column->name);
}

static void add_definition(sqlite3_str *sql, const ViewColumn *column) {
    if (column->sections)
        sqlite3_str_appendf(sql, ", (SELECT %s FROM fields WHERE run = id AND section IN (%s) AND name = %Q) AS \"%w\"",
                            column->type, column->sections, column->name, column->name);
    else
        sqlite3_str_appendf(sql, ", %s", column->name);
}

bool results_view_is_current(Store *store) {
    SCOPED_STATEMENT(select);
    char *sql = spell("SELECT id", add_name, " FROM results");
    const bool has_all = sql && sql_prepare(store, sql, &select, &(Error){0}) == STATUS_OK;
    sqlite3_free(sql);
    return has_all;
}

Status results_view_create(Store *store, Error *error) {
    char *sql = spell("DROP VIEW IF EXISTS results;"
                      "CREATE VIEW results AS SELECT id, datetime(created, 'unixepoch') AS created",
                      add_definition, " FROM runs WHERE deleted IS NULL");
    const Status status = sql ? sql_execute(store, sql, error) : FAIL(error, STATUS_FAILED, "out of memory");
    sqlite3_free(sql);
    return status;
}
