// runs and show: what is in the database.
#include "app/cli/listing.h"
#include "app/cli/print.h"
#include "app/cli/selection.h"
#include "db/annotate.h"

enum { USUAL_LIMIT = 50 };

static Status runs(const Arguments *arguments, Error *error) {
    const bool as_json = arguments_have(arguments, "json");
    int limit = as_json ? 0 : USUAL_LIMIT;
    TRY(arguments_integer(arguments, "limit", 0, INT32_MAX, &limit, error));
    SCOPED_WORKBENCH(workbench);
    SCOPED_ARENA(arena);
    RunIds found;
    TRY(arguments_open_store(arguments, &workbench, error));
    TRY(select_matching(arguments, 0, NULL, workbench.store, &arena, &found, error));
    const int matching = found.count;
    if (limit && found.count > limit) found.count = limit;
    if (as_json) return listing_print_json(workbench.store, found, false, error);
    TRY(listing_write_table(workbench.store, found, true, TABLE_TEXT, stdout, error));
    fflush(stdout);
    if (matching == 0) fputs(arguments->count ? "No run matches.\n" : "No runs are stored yet.\n", stderr);
    if (matching > found.count)
        fprintf(stderr, "The newest %d of %d runs; --limit 0 lists all.\n", found.count, matching);
    return STATUS_OK;
}

static Status show(const Arguments *arguments, Error *error) {
    SCOPED_WORKBENCH(workbench);
    SCOPED_RESULT(result);
    int64_t id = 0;
    TRY(arguments_run_id(arguments->operands[0], &id, error));
    TRY(arguments_open_store(arguments, &workbench, error));
    TRY(store_load(workbench.store, id, &result, error));
    if (arguments_have(arguments, "json")) return listing_print_run(workbench.store, &result, true, error);
    print_run(arguments, &result);
    SCOPED_ARENA(arena);
    Annotation annotation;
    TRY(store_annotation(workbench.store, id, &arena, &annotation, error));
    if (*annotation.tags) print_field("tags", "%s", annotation.tags);
    if (*annotation.note) print_field("note", "%s", annotation.note);
    const Runs only = {.count = 1, .items = &(const Result *){&result}};
    TRY(print_figure("residual", only, error));
    TRY(print_figure("tail", only, error));
    TRY(print_figure("survival", only, error));
    return print_figure("latency", only, error);
}

static const Flag RUNS_FLAGS[] = {
    {"limit", "N", "list the newest N, or all for 0 (50, but all with --json)"}, FLAG_DB, FLAG_JSON, {0}};
static const Flag SHOW_FLAGS[] = {FLAG_DB, FLAG_JSON, {0}};

const Command RUNS_COMMAND = {.name = "runs",
                              .operands = "[FILTER]...",
                              .summary = "Lists stored runs, newest first; a filter reads bits=64 or 'recall>0.9'",
                              .fewest = 0,
                              .most = ANY_NUMBER,
                              .flags = RUNS_FLAGS,
                              .run = runs};

const Command SHOW_COMMAND = {.name = "show",
                              .operands = "ID",
                              .summary = "Prints a stored run and its charts",
                              .fewest = 1,
                              .most = 1,
                              .flags = SHOW_FLAGS,
                              .run = show};
