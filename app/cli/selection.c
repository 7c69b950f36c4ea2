#include "app/cli/selection.h"

#include <inttypes.h>
#include <string.h>

#include "app/cli/warning.h"
#include "db/browse.h"
#include "engine/base/numbers.h"
#include "experiments/task.h"

enum { MOST_SELECTED = 10000 };

Status select_matching(const Arguments *arguments, int first, const char *folded, Store *store, Arena *arena,
                       RunIds *ids, Error *error) {
    Error warning = {0};
    const RunQuery query = {.filters = (const char *const *)arguments->operands + first,
                            .filter_count = arguments->count - first,
                            .folded = folded,
                            .warning = &warning};
    TRY(store_find(store, &query, arena, ids, error));
    if (*warning.message) print_warning("%s", warning.message);
    return STATUS_OK;
}

Status select_ids(const Arguments *arguments, int first, Store *store, Arena *arena, RunIds *ids, Error *error) {
    char *const *words = arguments->operands + first;
    const int count = arguments->count - first;
    if (count > 0 && !strpbrk(words[0], "=<>~")) {
        *ids = (RunIds){count, ARENA_NEW(arena, int64_t, count)};
        TRY(arena_check(arena, error));
        for (int i = 0; i < count; i++) TRY(arguments_run_id(words[i], &ids->ids[i], error));
        return STATUS_OK;
    }
    TRY(select_matching(arguments, first, count ? NULL : ORIGIN_DETAIL, store, arena, ids, error));
    if (!ids->count) return FAIL(error, STATUS_BAD_INPUT, "no run in %s matches", store_path(store));
    return store_sort(store, "id", true, ids, error);
}

static Status load_all(Store *store, RunIds ids, RunList *runs, Error *error) {
    if (ids.count > MOST_SELECTED)
        return FAIL(error, STATUS_BAD_INPUT, "%d runs match, and the limit is %d: add a filter", ids.count,
                    MOST_SELECTED);
    return run_list_load(runs, store, ids, error);
}

Status select_runs(const Arguments *arguments, int first, Store *store, RunList *runs, Error *error) {
    SCOPED_ARENA(arena);
    RunIds ids;
    TRY(select_ids(arguments, first, store, &arena, &ids, error));
    return load_all(store, ids, runs, error);
}

static bool has_all_of(const Result *run, const Names *names) {
    for (int i = 0; i < names->count; i++)
        if (!run_text(run, names->items[i])) return false;
    return true;
}

// Leaves `latest` empty if no run that the query finds has the figure.
static Status find_latest(Store *store, const RunQuery *query, const Figure *figure, const FigureAxes *axes,
                          Result *latest, Error *error) {
    SCOPED_ARENA(arena);
    RunIds ids;
    Names by = {0};
    TRY(names_add_list(&by, axes->by, &arena, error));
    TRY(store_find(store, query, &arena, &ids, error));
    for (int i = 0; i < ids.count; i++) {
        TRY(store_load(store, ids.ids[i], latest, error));
        if (figure->shows(latest, axes) && has_all_of(latest, &by)) return STATUS_OK;
    }
    result_free(latest);
    return STATUS_OK;
}

// Where x is a metric, all of a method's parameters may vary along the curve.
static Names family_names(const Result *latest, const Names *free, const char *x) {
    const ParamList all = catalog_all();
    Names shared = {0};
    for (Setting each = {0}; settings_next(&latest->params, &each);) {
        const Param *row = catalog_find(&all, each.name);
        if (metric_find(x) && row && row->stage != STAGE_WORKLOAD && row->stage != STAGE_MEASURE) continue;
        if (!names_have(free, each.name) && !name_is_seed(each.name)) names_add(&shared, each.name);
    }
    return shared;
}

static bool is_family(const Result *run, const Result *latest, const Names *shared) {
    for (int i = 0; i < shared->count; i++) {
        const char *value = settings_get(&run->params, shared->items[i]);
        if (value && !settings_is(&latest->params, shared->items[i], value)) return false;
    }
    return true;
}

// Looks at every stored run, one at a time.
static Status load_family(Store *store, const Result *latest, const FigureAxes *axes, RunList *runs, Error *error) {
    SCOPED_ARENA(arena);
    SCOPED_RESULT(run);
    RunIds ids;
    Names free = {3, {axes->x, axes->y, "timing"}};
    TRY(names_add_list(&free, axes->by, &arena, error));
    TRY(names_add_list(&free, axes->over, &arena, error));
    const Names shared = family_names(latest, &free, axes->x);
    TRY(store_find(store, &(RunQuery){0}, &arena, &ids, error));
    TRY(store_sort(store, "id", true, &ids, error));
    RunIds family = {.ids = ids.ids};
    for (int i = 0; i < ids.count; i++) {
        TRY(store_load_values(store, ids.ids[i], &run, error));
        if (is_family(&run, latest, &shared)) family.ids[family.count++] = ids.ids[i];
    }
    return load_all(store, family, runs, error);
}

// A run that no sweep made stands alone.
static Status find_sweep(Store *store, const Result *run, Arena *arena, RunIds *ids, Error *error) {
    const char *sweep = settings_get(&run->facts, "sweep");
    const Label filter = sweep ? label_of("sweep=%s", sweep) : label_of("id=%" PRId64, run->id);
    TRY(store_find(store, &(RunQuery){&(const char *){filter.text}, 1}, arena, ids, error));
    fprintf(stderr, "Taking %s, which has a model's newest run.\n", filter.text);
    return store_sort(store, "id", true, ids, error);
}

static Status load_sweep(Store *store, const Result *run, RunList *runs, Error *error) {
    SCOPED_ARENA(arena);
    RunIds ids;
    TRY(find_sweep(store, run, &arena, &ids, error));
    return load_all(store, ids, runs, error);
}

Status select_evaluation(const Arguments *arguments, int first, Store *store, Arena *arena, RunIds *ids, Error *error) {
    if (arguments->count > first) return select_ids(arguments, first, store, arena, ids, error);
    TRY(store_find(store, &(RunQuery){&(const char *){"kl>=0"}, 1, .limit = 1}, arena, ids, error));
    if (!ids->count) return FAIL(error, STATUS_BAD_INPUT, "%s holds no run of 'keysieve evaluate'", store_path(store));
    SCOPED_RESULT(latest);
    TRY(store_load_values(store, ids->ids[0], &latest, error));
    return find_sweep(store, &latest, arena, ids, error);
}

static Status select_latest(Store *store, const Figure *figure, const FigureAxes *axes, RunList *runs, Error *error) {
    SCOPED_RESULT(latest);
    const RunQuery in_grids = {&(const char *){"grid~"}, 1}, unfolded = {.folded = ORIGIN_DETAIL};
    TRY(find_latest(store, figure->related == RELATED_GRID ? &in_grids : &unfolded, figure, axes, &latest, error));
    if (!latest.id) TRY(find_latest(store, &(RunQuery){0}, figure, axes, &latest, error));
    if (!latest.id) return STATUS_OK;
    if (figure->related == RELATED_GRID && run_grid(&latest)) return run_list_load_grid(runs, store, &latest, error);
    if (figure->related == RELATED_GRID) // a sweep over keys and depth is a grid in all but name
        return load_family(store, &latest, &(FigureAxes){.x = "keys", .y = "depth"}, runs, error);
    if (figure->related == RELATED_SWEEP) return load_sweep(store, &latest, runs, error);
    if (figure->related == RELATED_FAMILY) return load_family(store, &latest, axes, runs, error);
    return run_list_add(runs, &latest, error);
}

Status select_for_figure(const Arguments *arguments, int first, Store *store, const Figure *figure,
                         const FigureAxes *axes, RunList *runs, Error *error) {
    SCOPED_RUN_LIST(found);
    TRY(arguments->count > first ? select_runs(arguments, first, store, &found, error)
                                 : select_latest(store, figure, axes, &found, error));
    // If there are several grids, this takes the newest. A single run stands for the grid that it belongs to.
    const Result *cell = NULL;
    for (int i = 0; i < found.count && figure->related == RELATED_GRID; i++)
        if (run_text(found.items[i], "grid") && figure->shows(found.items[i], axes)) cell = found.items[i];
    if (figure->related == RELATED_GRID && found.count == 1 && run_grid(found.items[0]))
        return run_list_load_grid(runs, store, found.items[0], error);
    int other_cells = 0;
    for (int i = 0; i < found.count; i++) {
        if (!figure->shows(found.items[i], axes)) continue;
        if (!cell || runs_agree(found.items[i], cell, &(Names){1, {"grid"}}))
            TRY(run_list_move(runs, &found, i, error));
        else
            other_cells++;
    }
    if (other_cells)
        print_warning("this is the newest grid, %s; %d chosen runs of other grids are left out", run_text(cell, "grid"),
                      other_cells);
    else if (arguments->count > first && runs->count && runs->count < found.count)
        print_warning("%d of the %d chosen runs lack what this figure shows, and are left out",
                      found.count - runs->count, found.count);
    if (runs->count) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "no %s has what the figure '%s' shows: %s",
                arguments->count > first ? "chosen run" : "stored run", figure->name, figure->help);
}
