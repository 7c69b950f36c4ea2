#include "app/cli/print.h"
#include "app/cli/selection.h"
#include "views/export/export.h"

enum { MOST_COMPARED = 12 };

static const Flag FLAGS[] = {{"output", "FILE", "write the table as .csv, .md or .tex", 'o'}, FLAG_DB, FLAG_JSON, {0}};

static Status compare(const Arguments *arguments, Error *error) {
    SCOPED_WORKBENCH(workbench);
    SCOPED_RUN_LIST(runs);
    SCOPED_TABLE(table);
    TRY(arguments_open_store(arguments, &workbench, error));
    TRY(select_runs(arguments, 0, workbench.store, &runs, error));
    if (runs.count < 2 || runs.count > MOST_COMPARED)
        return FAIL(error, STATUS_BAD_INPUT, "compare takes from 2 to %d runs, not %d", MOST_COMPARED, runs.count);
    TRY(table_of_comparison(RUNS_OF(runs), true, &table, error));
    const char *path = settings_get(&arguments->flags, "output");
    if (path) TRY(export_table(&table, path, error));
    if (arguments_have(arguments, "json")) return print_runs(arguments, RUNS_OF(runs), error);
    if (path) return STATUS_OK;
    table_write(&table, TABLE_TEXT, stdout);
    TRY(print_figure("residual", RUNS_OF(runs), error));
    TRY(print_figure("survival", RUNS_OF(runs), error));
    return print_figure("latency", RUNS_OF(runs), error);
}

const Command COMPARE_COMMAND = {.name = "compare",
                                 .operands = "ID ID...",
                                 .summary = "Sets stored runs side by side, with their changes from the first",
                                 .fewest = 1,
                                 .most = ANY_NUMBER,
                                 .flags = FLAGS,
                                 .run = compare};
