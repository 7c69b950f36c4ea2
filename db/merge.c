#include <stdio.h>
#include <sys/stat.h>

#include "db/sql.h"

// A run keeps its token wherever it goes. A sweep's run is also left out if the same point has been run here.
static const char COPY[] =
    "CREATE TEMP TABLE incoming AS SELECT id AS old, token FROM other.runs AS theirs"
    "  WHERE deleted IS NULL AND token NOT IN (SELECT token FROM main.runs)"
    "  AND NOT (EXISTS (SELECT 1 FROM other.fields WHERE run = theirs.id AND +name = 'origin' AND text = 'sweep')"
    "    AND EXISTS (SELECT 1 FROM other.fields AS a CROSS JOIN main.fields AS b CROSS JOIN main.runs AS ours"
    "      WHERE a.run = theirs.id AND +a.name IN ('point', 'failed_point')"
    "      AND b.name = a.name AND b.number IS NULL AND b.text = a.text AND ours.id = b.run AND ours.deleted IS NULL));"
    "INSERT INTO main.runs (token, created, note)"
    "  SELECT token, created, note FROM other.runs WHERE id IN (SELECT old FROM incoming) ORDER BY id;"
    "CREATE TEMP VIEW moved AS SELECT old, id AS new FROM incoming JOIN main.runs USING (token);"
    "INSERT INTO main.fields SELECT new, place, section, name, text, number FROM moved JOIN other.fields ON run = old;"
    "INSERT INTO main.points SELECT new, place, series, x, y, z FROM moved JOIN other.points ON run = old;"
    "INSERT INTO main.tags SELECT new, tag FROM moved JOIN other.tags ON run = old;";

static Status copy_runs(Store *store, int64_t *added, Error *error) {
    SCOPED_ROLLBACK(store);
    TRY(sql_execute(store, "BEGIN; DELETE FROM main.tags WHERE 0", error)); // takes the write lock of this file alone
    TRY(sql_execute(store, COPY, error));
    TRY(sql_integer(store, "SELECT count(*) FROM incoming", added, error));
    return sql_execute(store, "DROP VIEW moved; DROP TABLE incoming; COMMIT", error);
}

static Status attach(Store *store, const char *path, Error *error) {
    SCOPED_STATEMENT(statement);
    TRY(sql_prepare(store, "ATTACH ? AS other", &statement, error));
    sql_bind(statement, "t", path);
    return sql_run(store, statement, error);
}

Status store_merge(Store *store, const char *path, int64_t *added, Error *error) {
    struct stat theirs, ours;
    *added = 0;
    if (stat(path, &theirs) != 0) return FAIL(error, STATUS_BAD_INPUT, "there is no database %s", path);
    const bool is_same = stat(store->path, &ours) == 0 && ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
    if (is_same || theirs.st_size == 0) return STATUS_OK;
    Store *other = NULL;
    TRY(store_open(path, &other, error)); // which refuses a foreign or newer one
    Status status = attach(store, other->path, error);
    store_close(other);
    if (status != STATUS_OK) return status;
    status = copy_runs(store, added, error);
    if (status != STATUS_OK) error_add_context(error, "merging %s", path);
    sqlite3_exec(store->db, "DETACH other", NULL, NULL, NULL);
    return status;
}
