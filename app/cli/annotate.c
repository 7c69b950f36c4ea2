// tag, note and delete: what users change about stored runs.
#include "db/annotate.h"

#include <inttypes.h>
#include <stdio.h>

#include "app/cli/selection.h"
#include "views/text.h"

static Status tag(const Arguments *arguments, Error *error) {
    SCOPED_WORKBENCH(workbench);
    SCOPED_ARENA(arena);
    RunIds runs;
    const bool present = !arguments_have(arguments, "remove");
    TRY(arguments_open_store(arguments, &workbench, error));
    TRY(select_ids(arguments, 1, workbench.store, &arena, &runs, error));
    TRY(store_tag(workbench.store, runs, arguments->operands[0], present, error));
    fprintf(stderr, "%s %d run%s.\n", present ? "Tagged" : "Untagged", runs.count, plural(runs.count));
    return STATUS_OK;
}

static Status note(const Arguments *arguments, Error *error) {
    SCOPED_WORKBENCH(workbench);
    SCOPED_ARENA(arena);
    RunIds runs;
    TRY(arguments_open_store(arguments, &workbench, error));
    TRY(select_ids(arguments, 1, workbench.store, &arena, &runs, error));
    TRY(store_note(workbench.store, runs, arguments->operands[0], error));
    fprintf(stderr, "Wrote the note of %d run%s.\n", runs.count, plural(runs.count));
    return STATUS_OK;
}

// The numbers go to standard output, since they are what --undo takes.
static Status delete_runs(const Arguments *arguments, Error *error) {
    SCOPED_WORKBENCH(workbench);
    SCOPED_ARENA(arena);
    RunIds runs;
    const bool deleted = !arguments_have(arguments, "undo");
    for (int i = 0; i < arguments->count && !deleted; i++)
        TRY(arguments_run_id(arguments->operands[i], &(int64_t){0}, error)); // no filter finds a deleted run
    TRY(arguments_open_store(arguments, &workbench, error));
    TRY(select_ids(arguments, 0, workbench.store, &arena, &runs, error));
    TRY(store_delete(workbench.store, runs, deleted, error));
    for (int i = 0; i < runs.count; i++) printf("%" PRId64 "%c", runs.ids[i], i + 1 < runs.count ? ' ' : '\n');
    fflush(stdout);
    fprintf(stderr, "%s %d run%s%s.\n", deleted ? "Deleted" : "Restored", runs.count, plural(runs.count),
            deleted ? "; 'keysieve delete --undo ID...' brings runs back" : "");
    return STATUS_OK;
}

static const Flag TAG_FLAGS[] = {{"remove", NULL, "take the tag off"}, FLAG_DB, {0}};
static const Flag NOTE_FLAGS[] = {FLAG_DB, {0}};
static const Flag DELETE_FLAGS[] = {{"undo", NULL, "bring back the deleted runs with these numbers"}, FLAG_DB, {0}};

const Command TAG_COMMAND = {.name = "tag",
                             .operands = "TAG ID|FILTER...",
                             .summary = "Tags stored runs, which the filter tag=TAG then finds",
                             .fewest = 2,
                             .most = ANY_NUMBER,
                             .flags = TAG_FLAGS,
                             .run = tag};
const Command NOTE_COMMAND = {.name = "note",
                              .operands = "TEXT ID|FILTER...",
                              .summary = "Sets the note of stored runs; an empty text removes it",
                              .fewest = 2,
                              .most = ANY_NUMBER,
                              .flags = NOTE_FLAGS,
                              .run = note};
const Command DELETE_COMMAND = {.name = "delete",
                                .operands = "ID|FILTER...",
                                .summary = "Deletes stored runs, in a way that can be undone",
                                .fewest = 1,
                                .most = ANY_NUMBER,
                                .flags = DELETE_FLAGS,
                                .run = delete_runs};
