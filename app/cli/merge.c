#include <stdio.h>

#include "app/cli/command.h"
#include "app/cli/json.h"
#include "views/text.h"

static Status merge(const Arguments *arguments, Error *error) {
    SCOPED_WORKBENCH(workbench);
    TRY(arguments_open_store(arguments, &workbench, error));
    int64_t total = 0;
    for (int i = 0; i < arguments->count; i++) {
        int64_t added = 0;
        TRY(store_merge(workbench.store, arguments->operands[i], &added, error));
        total += added;
    }
    if (arguments_have(arguments, "json"))
        json_print(json_pack("{s:I}", "added", (json_int_t)total));
    else
        printf("Added %lld run%s\n", (long long)total, plural(total));
    return STATUS_OK;
}

static const Flag FLAGS[] = {FLAG_DB, FLAG_JSON, {0}};

const Command MERGE_COMMAND = {
    "merge", "DB...",     "Copies the runs of other databases into this one, without duplicates", 1, ANY_NUMBER,
    FLAGS,   .run = merge};
