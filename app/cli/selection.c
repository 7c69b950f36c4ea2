#include "app/cli/selection.h"

#include <inttypes.h>
#include <string.h>

#include "db/browse.h"
#include "engine/base/numbers.h"
#include "experiments/task.h"

enum { MOST_SELECTED = 10000 };

static const char *const WITHOUT_DETAILS = "origin!=" ORIGIN_DETAIL;

Status select_ids(const Arguments *arguments, int first, Store *store, Arena *arena, RunIds *ids, Error *error) {
    const char *const *words = (const char *const *)arguments->operands + first;
    const int count = arguments->count - first;
    if (count > 0 && !strpbrk(words[0], "=<>~")) {
        *ids = (RunIds){count, ARENA_NEW(arena, int64_t, count)};
        TRY(arena_check(arena, error));
        for (int i = 0; i < count; i++) TRY(arguments_run_id(words[i], &ids->ids[i], error));
        return STATUS_OK;
    }
    TRY(store_find(store, &(RunQuery){count ? words : &WITHOUT_DETAILS, MAX(count, 1)}, arena, ids, error));
    if (!ids->count) return FAIL(error, STATUS_BAD_INPUT, "no run in %s matches", store_path(store));
    return store_sort(store, "id", true, ids, error);
}

Status select_runs(const Arguments *arguments, int first, Store *store, RunList *runs, Error *error) {
    SCOPED_ARENA(arena);
    RunIds ids;
    TRY(select_ids(arguments, first, store, &arena, &ids, error));
    if (ids.count > MOST_SELECTED)
        return FAIL(error, STATUS_BAD_INPUT, "%d runs match, and the limit is %d: add a filter", ids.count,
                    MOST_SELECTED);
    return run_list_load(runs, store, ids, error);
}

// Leaves `latest` empty if no run that passes the filter has the figure.
static Status find_latest(Store *store, const char *filter, const Figure *figure, const FigureAxes *axes,
                          Result *latest, Error *error) {
    SCOPED_ARENA(arena);
    RunIds ids;
    TRY(store_find(store, &(RunQuery){&filter, filter != NULL, MOST_SELECTED}, &arena, &ids, error));
    for (int i = 0; i < ids.count; i++) {
        TRY(store_load(store, ids.ids[i], latest, error));
        if (figure->shows(latest, axes) && (!axes->by || run_text(latest, axes->by))) return STATUS_OK;
    }
    result_free(latest);
    return STATUS_OK;
}

// Where x is a metric, all of a method's parameters may vary along the curve.
static bool is_family(const Result *run, const Result *latest, const Names *free, const char *x) {
    const ParamList all = catalog_all();
    for (Setting each = {0}; settings_next(&latest->params, &each);) {
        const Param *row = catalog_find(&all, each.name);
        const char *value = settings_get(&run->params, each.name);
        if (metric_find(x) && row && row->stage != STAGE_WORKLOAD && row->stage != STAGE_MEASURE) continue;
        if (value && strcmp(value, each.value) != 0 && !names_have(free, each.name) && !name_is_seed(each.name))
            return false;
    }
    return true;
}

static Status load_family(Store *store, const Result *latest, const FigureAxes *axes, RunList *runs, Error *error) {
    SCOPED_ARENA(arena);
    SCOPED_RESULT(run);
    RunIds ids;
    Names free = {4, {axes->x, axes->y, axes->by ? axes->by : axes->x, "timing"}};
    TRY(names_add_list(&free, axes->over, &arena, error));
    TRY(store_find(store, &(RunQuery){.limit = MOST_SELECTED}, &arena, &ids, error));
    for (int i = ids.count - 1; i >= 0; i--) {
        TRY(store_load(store, ids.ids[i], &run, error));
        if (is_family(&run, latest, &free, axes->x)) TRY(run_list_add(runs, &run, error));
    }
    return STATUS_OK;
}

static Status select_latest(Store *store, const Figure *figure, const FigureAxes *axes, RunList *runs, Error *error) {
    SCOPED_RESULT(latest);
    TRY(find_latest(store, figure->related == RELATED_GRID ? "grid~" : WITHOUT_DETAILS, figure, axes, &latest, error));
    if (!latest.id) TRY(find_latest(store, NULL, figure, axes, &latest, error));
    if (!latest.id) return STATUS_OK;
    if (figure->related == RELATED_GRID && run_grid(&latest)) return run_list_load_grid(runs, store, &latest, error);
    if (figure->related == RELATED_GRID) // a sweep over keys and depth is a grid in all but name
        return load_family(store, &latest, &(FigureAxes){.x = "keys", .y = "depth"}, runs, error);
    if (figure->related == RELATED_FAMILY) return load_family(store, &latest, axes, runs, error);
    return run_list_add(runs, &latest, error);
}

Status select_for_figure(const Arguments *arguments, int first, Store *store, const Figure *figure,
                         const FigureAxes *axes, RunList *runs, Error *error) {
    SCOPED_RUN_LIST(found);
    TRY(arguments->count > first ? select_runs(arguments, first, store, &found, error)
                                 : select_latest(store, figure, axes, &found, error));
    // Of several grids the newest is meant, and one run stands for its grid.
    const Result *cell = NULL;
    for (int i = 0; i < found.count && figure->related == RELATED_GRID; i++)
        if (run_text(found.items[i], "grid") && figure->shows(found.items[i], axes)) cell = found.items[i];
    if (figure->related == RELATED_GRID && found.count == 1 && run_grid(found.items[0]))
        return run_list_load_grid(runs, store, found.items[0], error);
    for (int i = 0; i < found.count; i++)
        if (figure->shows(found.items[i], axes) && (!cell || runs_agree(found.items[i], cell, &(Names){1, {"grid"}})))
            TRY(run_list_add(runs, found.items[i], error));
    if (runs->count) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "no %s has what the figure '%s' shows: %s",
                arguments->count > first ? "chosen run" : "stored run", figure->name, figure->help);
}
