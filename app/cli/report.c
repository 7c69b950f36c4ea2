#include "views/export/report.h"
#include "app/cli/selection.h"
#include "app/cli/verdict.h"
#include "views/text.h"

static const Flag FLAGS[] = {
    {"output", "DIR", "the folder to write", 'o'},
    {"require", "CONDITIONS",
     "what the verdict's setting must reach (as recommend was asked; else kl<=0.02 for a model, and mass>=0.9 for a "
     "replay)"},
    FLAG_DB,
    {0},
};

static Status report(const Arguments *arguments, Error *error) {
    SCOPED_WORKBENCH(workbench);
    SCOPED_RUN_LIST(runs);
    SCOPED_VERDICT(verdict);
    const char *folder = settings_get(&arguments->flags, "output");
    if (!folder) return FAIL(error, STATUS_BAD_INPUT, "report needs a folder: -o DIR");
    TRY(arguments_open_store(arguments, &workbench, error));
    TRY(select_runs(arguments, 0, workbench.store, &runs, error));
    TRY(verdict_of_runs(RUNS_OF(runs), settings_get(&arguments->flags, "require"), &verdict, error));
    TRY(export_report(RUNS_OF(runs), &verdict, folder, error));
    fputs("Wrote ", stderr);
    text_write(stderr, folder);
    fprintf(stderr, "/index.html and report.md from %d run%s.\n", runs.count, plural(runs.count));
    return STATUS_OK;
}

const Command REPORT_COMMAND = {
    .name = "report",
    .operands = "[ID|FILTER]...",
    .summary = "Writes a page that opens with the verdict, and goes on to figures, tables and methods",
    .most = ANY_NUMBER,
    .flags = FLAGS,
    .run = report,
};
