#include "db/browse.h"

#include <stdlib.h>
#include <string.h>

#include "db/sql.h"
#include "engine/base/numbers.h"

static int oldest_first(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static int newest_first(const void *a, const void *b) {
    return oldest_first(b, a);
}

// Walks the index of the name's values, which is in the order wanted, and takes each run the first time it is met.
static Status sort_by_field(Store *store, const char *name, bool ascending, RunIds *runs, Error *error) {
    SCOPED_ARENA(scratch);
    SCOPED_STATEMENT(select);
    int64_t last = 0;
    for (int i = 0; i < runs->count; i++) last = MAX(last, runs->ids[i]);
    bool *waiting = ARENA_NEW(&scratch, bool, last + 1);
    int64_t *sorted = ARENA_NEW(&scratch, int64_t, runs->count);
    TRY(arena_check(&scratch, error));
    for (int i = 0; i < runs->count; i++) waiting[runs->ids[i]] = true;
    TRY(sql_prepare(store,
                    ascending ? "SELECT run FROM fields WHERE name = ? ORDER BY number, text, run"
                              : "SELECT run FROM fields WHERE name = ? ORDER BY number DESC, text DESC, run DESC",
                    &select, error));
    sql_bind(select, "t", name);
    int code = 0, count = 0;
    while (sql_next(select, &code)) {
        const int64_t id = sqlite3_column_int64(select, 0);
        if (id < 0 || id > last || !waiting[id]) continue;
        waiting[id] = false;
        sorted[count++] = id;
    }
    TRY(sql_done(store, code, error));
    for (int64_t id = last; id > 0; id--)
        if (waiting[id]) sorted[count++] = id;
    memcpy(runs->ids, sorted, (size_t)count * sizeof *sorted);
    return STATUS_OK;
}

Status store_sort(Store *store, const char *name, bool ascending, RunIds *runs, Error *error) {
    if (!runs->count) return STATUS_OK;
    if (strcmp(name, "id") != 0) return sort_by_field(store, name, ascending, runs, error);
    qsort(runs->ids, (size_t)runs->count, sizeof *runs->ids, ascending ? oldest_first : newest_first);
    return STATUS_OK;
}

// SQLite's own handler sleeps ever longer, and so misses the short gaps between a busy writer's commits.
static int wait_briefly(void *context, int tries) {
    enum { MOST_TRIES = 3000 };
    (void)context;
    return tries < MOST_TRIES && sqlite3_sleep(1) >= 0;
}

void store_shorten_timeout(Store *store) {
    sqlite3_busy_handler(store->db, wait_briefly, NULL);
}

Status store_version(Store *store, int64_t *version, Error *error) {
    return sql_integer(store, "PRAGMA data_version", version, error);
}
