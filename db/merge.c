#include <stdio.h>
#include <sys/stat.h>

#include "db/sql.h"

// A run is recognised by its token, which is the same in every database. A sweep's run is also left out if the same
// point has been run in this database, and that run then stands for it. The table `pairs` matches each run of the other
// database with its counterpart in this one, if it has one.
static const char PAIR[] =
    "CREATE TEMP TABLE pairs AS SELECT id AS old, token, note, 0 AS is_added, coalesce("
    "  (SELECT id FROM main.runs WHERE token = theirs.token),"
    "  (SELECT max(ours.id) FROM other.fields AS a CROSS JOIN main.fields AS b CROSS JOIN main.runs AS ours"
    "    WHERE a.run = theirs.id AND +a.name IN ('point', 'failed_point')"
    "    AND b.name = a.name AND b.number IS NULL AND b.text = a.text AND ours.id = b.run AND ours.deleted IS NULL"
    "    AND EXISTS (SELECT 1 FROM other.fields"
    "      WHERE run = theirs.id AND section = 'fact' AND +name = 'origin' AND text = 'sweep'))) AS new"
    "  FROM other.runs AS theirs WHERE deleted IS NULL;"
    "CREATE INDEX temp.pairs_by_new ON pairs (new);";

static const char COUNT_ANNOTATED[] =
    "SELECT count(DISTINCT new) FROM pairs JOIN main.runs AS ours ON id = new"
    "  WHERE NOT instr(coalesce(ours.note, ''), pairs.note) OR EXISTS (SELECT 1 FROM other.tags WHERE run = old"
    "    AND tag NOT IN (SELECT tag FROM main.tags WHERE run = new))";

static const char COPY_RUNS[] =
    "INSERT INTO main.runs (token, created, note)"
    "  SELECT token, created, note FROM other.runs WHERE id IN (SELECT old FROM pairs WHERE new IS NULL) ORDER BY id;"
    "UPDATE pairs SET is_added = 1, new = (SELECT id FROM main.runs WHERE token = pairs.token) WHERE new IS NULL;"
    "INSERT INTO main.fields SELECT new, place, section, name, text, number"
    "  FROM pairs JOIN other.fields ON run = old WHERE is_added;"
    "INSERT INTO main.points SELECT new, place, series, x, y, z FROM pairs JOIN other.points ON run = old WHERE "
    "is_added;";

// Of two notes, one that contains the other is kept, and otherwise both are. A run that was here also joins the sweeps
// that its counterpart belongs to.
static const char COPY_ANNOTATIONS[] =
    "INSERT OR IGNORE INTO main.tags SELECT new, tag FROM pairs JOIN other.tags ON run = old;"
    "CREATE TEMP TABLE notes AS SELECT new, group_concat(pairs.note, '; ') AS theirs FROM pairs"
    "  JOIN main.runs AS ours ON id = new WHERE NOT instr(coalesce(ours.note, ''), pairs.note) GROUP BY new;"
    "UPDATE main.runs SET note = iif(instr(theirs, coalesce(note, '')), theirs, note || '; ' || theirs)"
    "  FROM notes WHERE id = new;"
    "INSERT INTO main.fields SELECT new, row_number() OVER (PARTITION BY new)"
    "    + (SELECT max(place) FROM main.fields WHERE run = new), 'reuse', label, value, NULL"
    "  FROM (SELECT DISTINCT new, name AS label, text AS value FROM pairs CROSS JOIN other.fields ON run = old"
    "    WHERE NOT is_added AND +name IN ('origin', 'sweep'))"
    "  WHERE NOT EXISTS (SELECT 1 FROM main.fields WHERE run = new AND +name = label AND text = value);";

static Status copy_runs(Store *store, MergeCounts *counts, Error *error) {
    SCOPED_ROLLBACK(store);
    MergeCounts found = {0};
    TRY(sql_execute(store, "BEGIN; DELETE FROM main.tags WHERE 0", error)); // takes the write lock of this file alone
    TRY(sql_execute(store, PAIR, error));
    TRY(sql_integer(store, "SELECT count(*) FROM pairs WHERE new IS NULL", &found.added, error));
    TRY(sql_integer(store, COUNT_ANNOTATED, &found.annotated, error));
    TRY(sql_execute(store, COPY_RUNS, error));
    TRY(sql_execute(store, COPY_ANNOTATIONS, error));
    TRY(sql_execute(store, "DROP TABLE pairs; DROP TABLE notes; COMMIT", error));
    counts->added += found.added;
    counts->annotated += found.annotated;
    return STATUS_OK;
}

static Status attach(Store *store, const char *path, Error *error) {
    SCOPED_STATEMENT(statement);
    TRY(sql_prepare(store, "ATTACH ? AS other", &statement, error));
    sql_bind(statement, "t", path);
    return sql_run(store, statement, error);
}

Status store_merge(Store *store, const char *path, MergeCounts *counts, Error *error) {
    struct stat theirs, ours;
    if (stat(path, &theirs) != 0) return FAIL(error, STATUS_BAD_INPUT, "there is no database %s", path);
    const bool is_same = stat(store->path, &ours) == 0 && ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
    if (is_same || theirs.st_size == 0) return STATUS_OK;
    Store *other = NULL;
    TRY(store_open_unchanged(path, &other, error)); // which refuses a foreign or newer one
    Status status = attach(store, other->path, error);
    store_close(other);
    if (status != STATUS_OK) return status;
    status = copy_runs(store, counts, error);
    if (status != STATUS_OK) error_add_context(error, "merging %s", path);
    sqlite3_exec(store->db, "DETACH other", NULL, NULL, NULL);
    return status;
}
