#include "views/export/report.h"
#include "app/cli/selection.h"
#include "views/text.h"

static const Flag FLAGS[] = {{"output", "DIR", "the folder to write", 'o'}, FLAG_DB, {0}};

static Status report(const Arguments *arguments, Error *error) {
    SCOPED_WORKBENCH(workbench);
    SCOPED_RUN_LIST(runs);
    const char *folder = settings_get(&arguments->flags, "output");
    if (!folder) return FAIL(error, STATUS_BAD_INPUT, "report needs a folder: -o DIR");
    TRY(arguments_open_store(arguments, &workbench, error));
    TRY(select_runs(arguments, 0, workbench.store, &runs, error));
    TRY(export_report(RUNS_OF(runs), folder, error));
    fputs("Wrote ", stderr);
    text_write(stderr, folder);
    fprintf(stderr, "/report.md from %d run%s.\n", runs.count, plural(runs.count));
    return STATUS_OK;
}

const Command REPORT_COMMAND = {
    "report", "[ID|FILTER]...", "Writes a Markdown report with figures, tables and a methods paragraph", 0, ANY_NUMBER,
    FLAGS,    .run = report};
