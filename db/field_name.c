#include "db/field_name.h"

#include <stdio.h>
#include <string.h>

#include "db/sql.h"
#include "engine/base/fact.h"
#include "engine/base/metric.h"
#include "engine/base/numbers.h"
#include "engine/replay/catalog.h"

// Keeps the name if it is the one that was typed, or failing that one which matches.
static void consider(Suggestion *suggestion, const char *name, const char **found) {
    if (strcmp(suggestion->typed, name) == 0 || (!*found && spelling_matches(suggestion->typed, name))) *found = name;
    if (!*found) suggestion_consider(suggestion, name);
}

const char *field_name_declared(Suggestion *suggestion) {
    static const char *const OWN[] = {"id", "tag", "note"};
    const ParamList params = catalog_all();
    const char *found = NULL;
    for (int i = 0; i < COUNT_OF(OWN); i++) consider(suggestion, OWN[i], &found);
    for (int i = 0; i < params.count; i++) consider(suggestion, params.rows[i]->name, &found);
    for (const Metric *metric = METRICS; metric->name; metric++) consider(suggestion, metric->name, &found);
    for (const Fact *fact = FACTS; fact->name; fact++) consider(suggestion, fact->name, &found);
    return found;
}

// Steps from one distinct name to the next in the index, and so never reads all the rows.
static const char STORED_NAMES[] =
    "WITH RECURSIVE names (each) AS (SELECT min(name) FROM fields UNION ALL"
    "  SELECT (SELECT min(name) FROM fields WHERE name > each) FROM names WHERE each IS NOT NULL)"
    "SELECT each FROM names WHERE each IS NOT NULL";

Status store_field_name(Store *store, const char *typed, char name[NAME_SIZE], Error *error) {
    Suggestion suggestion = {typed};
    const char *found = field_name_declared(&suggestion);
    SCOPED_STATEMENT(select);
    TRY(sql_prepare(store, STORED_NAMES, &select, error));
    int code = 0;
    while (!found && sql_next(select, &code)) consider(&suggestion, sql_text(select, 0), &found);
    if (!found && strncmp(typed, "chosen_", 7) == 0) found = typed;
    if (found) {
        snprintf(name, NAME_SIZE, "%s", found);
        return STATUS_OK;
    }
    TRY(sql_done(store, code, error));
    return FAIL(error, STATUS_BAD_INPUT, "there is no parameter, metric or fact '%s'%s", typed, suggestion.question);
}

Status store_field_names(Store *store, const char *typed, Arena *arena, const char **names, Error *error) {
    char *rest = arena_copy_text(arena, typed);
    *names = "";
    while (rest && *names) {
        char name[NAME_SIZE];
        TRY(store_field_name(store, spelling_trim(strsep(&rest, ",")), name, error));
        *names = arena_print(arena, "%s%s%s", *names, **names ? "," : "", name);
    }
    return arena_check(arena, error);
}
