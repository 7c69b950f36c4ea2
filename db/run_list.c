#include "db/run_list.h"

#include <stdlib.h>

#include "db/browse.h"
#include "db/sql.h"
#include "engine/base/numbers.h"

static Status grow_if_full(RunList *list, Error *error) {
    if (list->count == list->capacity) {
        const int capacity = MAX(16, 2 * list->capacity);
        Result **grown = realloc((void *)list->items, capacity * sizeof(Result *));
        if (!grown) return FAIL(error, STATUS_FAILED, "out of memory");
        list->items = grown;
        list->capacity = capacity;
    }
    return STATUS_OK;
}

Status run_list_move(RunList *list, RunList *from, int place, Error *error) {
    TRY(grow_if_full(list, error));
    list->items[list->count++] = from->items[place];
    from->items[place] = NULL;
    return STATUS_OK;
}

static Status add_empty(RunList *list, Result **added, Error *error) {
    TRY(grow_if_full(list, error));
    *added = calloc(1, sizeof **added);
    if (!*added) return FAIL(error, STATUS_FAILED, "out of memory");
    list->items[list->count++] = *added;
    return STATUS_OK;
}

Status run_list_add(RunList *list, const Result *result, Error *error) {
    Result *copy = NULL;
    TRY(add_empty(list, &copy, error));
    return result_copy(copy, result, error);
}

Status run_list_load(RunList *list, Store *store, RunIds runs, Error *error) {
    SCOPED_ROLLBACK(store);
    TRY(sql_execute(store, "BEGIN", error)); // one lock for all of them
    for (int i = 0; i < runs.count; i++) {
        Result *run = NULL;
        TRY(add_empty(list, &run, error));
        TRY(store_load(store, runs.ids[i], run, error));
    }
    return STATUS_OK;
}

static void free_item(Result *run) {
    if (run) arena_free(&run->arena);
    free(run);
}

// The list's results are used again, since allocating them would take longer than reading them.
Status run_list_reload_values(RunList *list, Store *store, RunIds runs, Error *error) {
    while (list->count > runs.count) free_item(list->items[--list->count]);
    SCOPED_ROLLBACK(store);
    TRY(sql_execute(store, "BEGIN", error));
    for (int i = 0; i < runs.count; i++) {
        if (i == list->count) TRY(add_empty(list, &(Result *){NULL}, error));
        TRY(store_load_values(store, runs.ids[i], list->items[i], error));
    }
    return STATUS_OK;
}

const char *run_grid(const Result *run) {
    const char *own = settings_get(&run->facts, "grid");
    return own ? own : settings_get(&run->facts, "shown_grid");
}

Status run_list_load_grid(RunList *list, Store *store, const Result *run, Error *error) {
    SCOPED_ARENA(arena);
    const char *grid = run_grid(run);
    const char *filter = arena_print(&arena, "grid=%s", grid ? grid : "");
    RunIds runs = {1, &(int64_t){run->id}};
    TRY(arena_check(&arena, error));
    if (grid) TRY(store_find(store, &(RunQuery){&filter, 1}, &arena, &runs, error));
    TRY(store_sort(store, "id", true, &runs, error));
    return run_list_load(list, store, runs, error);
}

void run_list_free(RunList *list) {
    for (int i = 0; i < list->count; i++) free_item(list->items[i]);
    free((void *)list->items);
    *list = (RunList){0};
}
