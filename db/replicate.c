#include "db/replicate.h"

#include "db/sql.h"

Status store_replicate(Store *store, int64_t total, Error *error) {
    static const char *const STEPS[] = {
        "WITH RECURSIVE ids (id) AS (SELECT ?1 + 1 UNION ALL SELECT id + 1 FROM ids WHERE id < ?2) "
        "INSERT INTO runs (id, created) SELECT id, strftime('%s') FROM ids",
        "INSERT INTO fields SELECT id, place, section, name, iif(name = 'origin', 'copy', text), number "
        "FROM runs CROSS JOIN fields ON run = 1 + (id - 1) % ?1 WHERE id > ?1 AND id <= ?2",
    };
    SCOPED_ROLLBACK(store);
    int64_t last = 0;
    TRY(sql_execute(store, "PRAGMA cache_size = -262144; BEGIN IMMEDIATE", error));
    TRY(sql_integer(store, "SELECT max(id) FROM runs", &last, error));
    for (size_t i = 0; i < sizeof STEPS / sizeof *STEPS && last > 0 && last < total; i++) {
        SCOPED_STATEMENT(insert);
        TRY(sql_prepare(store, STEPS[i], &insert, error));
        sql_bind(insert, "ii", last, total);
        TRY(sql_run(store, insert, error));
    }
    return sql_execute(store, "COMMIT", error);
}
