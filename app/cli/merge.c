#include <stdio.h>

#include "app/cli/command.h"
#include "app/cli/json.h"
#include "views/text.h"

static Status merge(const Arguments *arguments, Error *error) {
    SCOPED_WORKBENCH(workbench);
    TRY(arguments_open_store(arguments, &workbench, error));
    MergeCounts counts = {0};
    for (int i = 0; i < arguments->count; i++)
        TRY(store_merge(workbench.store, arguments->operands[i], &counts, error));
    if (arguments_have(arguments, "json")) {
        json_print(
            json_pack("{s:I, s:I}", "added", (json_int_t)counts.added, "annotated", (json_int_t)counts.annotated));
        return STATUS_OK;
    }
    printf("Added %lld run%s\n", (long long)counts.added, plural(counts.added));
    if (counts.annotated) printf("Brought tags or notes to %lld that were here\n", (long long)counts.annotated);
    return STATUS_OK;
}

static const Flag FLAGS[] = {FLAG_DB, FLAG_JSON, {0}};

const Command MERGE_COMMAND = {.name = "merge",
                               .operands = "DB...",
                               .summary = "Copies the runs of other databases into this one, without duplicates",
                               .fewest = 1,
                               .most = ANY_NUMBER,
                               .flags = FLAGS,
                               .run = merge};
