#include "views/verdict/contenders.h"

#include <stdlib.h>
#include <string.h>

#include "engine/replay/cache_key.h"
#include "engine/replay/catalog.h"

typedef struct {
    uint64_t setting, prompt;
    const Result *run;
} RunEntry;

// The hashes are sums, so that the order of the parameters does not matter. How a run was timed counts for neither.
static RunEntry entry_of(const Result *run, const ParamList *rows) {
    RunEntry entry = {.run = run, .prompt = key_with_text(0, settings_get(&run->facts, "input_hash"))};
    for (Setting each = {0}; settings_next(&run->params, &each);) {
        const Param *row = catalog_find(rows, each.name);
        const uint64_t hash = key_with_text(key_with_text(0, each.name), each.value);
        if (!row || row->stage == STAGE_WORKLOAD) entry.prompt += hash;
        if (row && catalog_is_of_method(row) && !name_is_seed(each.name)) entry.setting += hash;
    }
    entry.setting += key_with_text(0, settings_get(&run->facts, "files_hash"));
    entry.setting += key_with_text(1, settings_get(&run->facts, "revision"));
    return entry;
}

bool runs_share_setting(const Result *a, const Result *b) {
    const ParamList rows = catalog_all();
    return entry_of(a, &rows).setting == entry_of(b, &rows).setting;
}

// By setting, then by prompt, and then the newest first.
static int compare_entries(const void *left, const void *right) {
    const RunEntry *a = left;
    const RunEntry *b = right;
    if (a->setting != b->setting) return a->setting < b->setting ? -1 : 1;
    if (a->prompt != b->prompt) return a->prompt < b->prompt ? -1 : 1;
    return (a->run->id < b->run->id) - (a->run->id > b->run->id);
}

static int end_of_setting(const RunEntry *entries, int count, int first) {
    int end = first;
    while (end < count && entries[end].setting == entries[first].setting) end++;
    return end;
}

// Takes one setting's runs on the `wanted` prompts. Both lists are in the order of their prompts.
static Runs cover(const RunEntry *own, int own_count, const RunEntry *wanted, int wanted_count, const Result **items) {
    int taken = 0;
    for (int i = 0; i < own_count && taken < wanted_count; i++)
        if (own[i].prompt == wanted[taken].prompt) items[taken++] = own[i].run;
    return (Runs){.count = taken, .items = items};
}

Status contenders_find(Runs runs, const Result *anchor, Arena *arena, Contenders *contenders, Error *error) {
    const ParamList rows = catalog_all();
    RunEntry *entries = ARENA_NEW(arena, RunEntry, runs.count);
    const Result **items = ARENA_NEW(arena, const Result *, runs.count);
    *contenders = (Contenders){.items = ARENA_NEW(arena, Runs, runs.count)};
    TRY(arena_check(arena, error));
    for (int i = 0; i < runs.count; i++) entries[i] = entry_of(runs.items[i], &rows);
    qsort(entries, (size_t)runs.count, sizeof *entries, compare_entries);
    int count = 0;
    for (int i = 0; i < runs.count; i++)
        if (!count || entries[i].setting != entries[count - 1].setting ||
            entries[i].prompt != entries[count - 1].prompt)
            entries[count++] = entries[i];

    const uint64_t anchored = entry_of(anchor, &rows).setting;
    int wanted = 0;
    while (wanted < count && entries[wanted].setting != anchored) wanted++;
    const int wanted_count = end_of_setting(entries, count, wanted) - wanted;
    for (int first = 0, end = 0; first < count && wanted_count; first = end) {
        end = end_of_setting(entries, count, first);
        const Runs own = cover(entries + first, end - first, entries + wanted, wanted_count, items + first);
        if (own.count == wanted_count) contenders->items[contenders->count++] = own;
    }
    return STATUS_OK;
}

Interval runs_mean(Runs runs, const char *name) {
    SCOPED_ARENA(arena);
    double *values = ARENA_NEW(&arena, double, runs.count);
    for (int i = 0; values && i < runs.count; i++) values[i] = run_number(runs.items[i], name);
    return interval_of_mean(values, values ? runs.count : 0);
}

Runs runs_where(Runs runs, bool (*passes)(const Result *run, const Result *other), const Result *other, Arena *arena) {
    const Result **items = ARENA_NEW(arena, const Result *, runs.count);
    Runs kept = {.items = items};
    for (int i = 0; items && i < runs.count; i++)
        if (passes(runs.items[i], other)) items[kept.count++] = runs.items[i];
    return kept;
}
