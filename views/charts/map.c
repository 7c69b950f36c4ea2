#include <string.h>

#include "engine/base/fact.h"
#include "engine/base/numbers.h"
#include "engine/replay/catalog.h"
#include "views/charts/building.h"
#include "views/text.h"

static const char RETENTION[] = "needle_recall";

MapSpec needle_map_spec(Runs runs) {
    const bool answered = runs.count && !isnan(run_number(runs.items[0], "accuracy"));
    return (MapSpec){.x = "keys", .y = "depth", .value = answered ? "accuracy" : RETENTION};
}

static Status lay_out_side(Runs runs, const MapSpec *spec, bool is_x, Chart *chart, Error *error) {
    SCOPED_ARENA(scratch);
    const char *name = is_x ? spec->x : spec->y;
    const char **values = ARENA_NEW(&scratch, const char *, runs.count + spec->gap_count);
    TRY(arena_check(&scratch, error));
    for (int i = 0; i < runs.count; i++) values[i] = run_text(runs.items[i], name);
    for (int i = 0; i < spec->gap_count; i++) values[runs.count + i] = is_x ? spec->gaps[i].x : spec->gaps[i].y;
    return parameter_axis(&chart->arena, name, values, runs.count + spec->gap_count, false,
                          is_x ? &chart->x : &chart->y, error);
}

static Tile *tile_at(const Chart *chart, const char *x, const char *y) {
    return chart_tile(chart, parameter_index(&chart->x, x), parameter_index(&chart->y, y));
}

static void fill_tiles(Runs runs, const MapSpec *spec, Chart *chart) {
    for (int i = 0; i < spec->gap_count; i++)
        tile_at(chart, spec->gaps[i].x, spec->gaps[i].y)->state = spec->gaps[i].state;
    for (int i = 0; i < runs.count; i++) {
        const Result *run = runs.items[i];
        Tile *tile = tile_at(chart, run_text(run, spec->x), run_text(run, spec->y));
        tile->state = TILE_DONE;
        tile->count++;
        tile->value += (run_number(run, spec->value) - tile->value) / tile->count;
        tile->run = MAX(tile->run, run->id);
    }
}

// What sets apart two runs of one cell, other than their seeds and how they were timed. Recorded prompts are repeats
// of a cell, as seeds are.
static Names find_differences(Runs runs, const MapSpec *spec, const Chart *chart, const uint64_t *versions,
                              int *leaders) {
    const Names varying = runs_varying(runs);
    const bool is_timed = !isnan(values_get(&runs.items[0]->timings, spec->value));
    Names differences = {0};
    for (int i = 0; i < runs.count; i++) {
        const Result *run = runs.items[i];
        int *leader = &leaders[tile_at(chart, run_text(run, spec->x), run_text(run, spec->y)) - chart->tiles];
        if (!*leader) *leader = i + 1;
        for (int j = 0; j < varying.count; j++) {
            const char *name = varying.items[j];
            const bool is_repeat = name_is_seed(name) || (!is_timed && param_word_index("timing|cache", name) >= 0) ||
                                   (strcmp(name, "source") == 0 && run_text(run, "grid"));
            if (is_repeat || (name_is_version(name) && versions[i] == versions[*leader - 1])) continue;
            if (!runs_agree(run, runs.items[*leader - 1], &(Names){1, {name}})) names_add(&differences, name);
        }
    }
    return differences;
}

// A cell shows only one value. Runs on other data are refused. A mean over a method's settings can be asked for with
// a filter, but must not pass for the result of one setting.
static Status check_cells(Runs runs, const MapSpec *spec, Chart *chart, Error *error) {
    if (!runs.count) return STATUS_OK;
    SCOPED_ARENA(scratch);
    uint64_t *versions = ARENA_NEW(&scratch, uint64_t, runs.count);
    int *leaders = ARENA_NEW(&scratch, int, (size_t)chart->x.count * chart->y.count);
    TRY(arena_check(&scratch, error));
    TRY(runs_find_versions(runs, versions, error));
    const Names differences = find_differences(runs, spec, chart, versions, leaders);
    const ParamList all = catalog_all();
    char list[256] = "";
    for (int i = 0; i < differences.count; i++) {
        const char *name = differences.items[i], *newest = run_text(runs.items[runs.count - 1], name);
        const Param *row = catalog_find(&all, name);
        if (fact_role(name) != FACT_DESCRIBES || (row && !row->initial && row->stage == STAGE_WORKLOAD))
            return FAIL(error, STATUS_BAD_INPUT,
                        "a cell would average runs that differ in %s; choose with a filter, such as %s%s%s", name, name,
                        newest ? "=" : "~", newest ? newest : "");
        text_append(list, sizeof list, "%s%s", i ? ", " : "", name);
    }
    if (*list) chart_warn(chart, "a cell averages runs that differ in %s", list);
    return STATUS_OK;
}

static const char *describe_means(Runs runs, const MapSpec *spec, Chart *chart) {
    int most = 0;
    for (int i = 0; i < chart->x.count * chart->y.count; i++) most = MAX(most, chart->tiles[i].count);
    if (most < 2) return "";
    Names others = runs_varying(runs);
    names_remove(&others, spec->x);
    names_remove(&others, spec->y);
    const char *text = arena_print(&chart->arena, "A cell is the mean of up to %d runs", most);
    for (int i = 0; i < others.count && text; i++)
        text = arena_print(&chart->arena, "%s%s%s", text, i ? ", " : " that differ in ", others.items[i]);
    return text ? arena_print(&chart->arena, "%s. ", text) : NULL;
}

Status chart_map(Runs runs, const MapSpec *spec, Chart *chart, Error *error) {
    const Result **items = ARENA_NEW(&chart->arena, const Result *, runs.count);
    TRY(arena_check(&chart->arena, error));
    Runs shown = {.items = items};
    for (int i = 0; i < runs.count; i++) {
        const Result *run = runs.items[i];
        if (run_text(run, spec->x) && run_text(run, spec->y) && !isnan(run_number(run, spec->value)))
            items[shown.count++] = run;
    }
    if (!shown.count && !spec->gap_count)
        return FAIL(error, STATUS_BAD_INPUT, "no run has '%s', '%s' and '%s'", spec->x, spec->y, spec->value);
    chart->kind = CHART_HEATMAP;
    chart->heat = metric_axis(&chart->arena, spec->value);
    TRY(lay_out_side(shown, spec, true, chart, error));
    TRY(lay_out_side(shown, spec, false, chart, error));
    chart->tiles = ARENA_NEW(&chart->arena, Tile, (size_t)chart->x.count * chart->y.count);
    TRY(arena_check(&chart->arena, error));
    fill_tiles(shown, spec, chart);
    TRY(check_cells(shown, spec, chart, error));
    const char *means = describe_means(shown, spec, chart);
    TRY(arena_check(&chart->arena, error));
    const bool is_retention = strcmp(spec->value, RETENTION) == 0;
    chart->note = arena_print(&chart->arena, "%s%s", means,
                              is_retention ? "Retention is the share of needle tokens chosen, not accuracy." : "");
    const Label title = label_of("%s by %s and %s", capitalised(chart->heat.label).text, spec->x, spec->y);
    return chart_finish(chart, title.text, shown, chart->heat.unit == UNIT_MICROSECONDS, error);
}

Status chart_subtract(Chart *chart, const Chart *other, const char *other_name, Error *error) {
    double largest = 0;
    for (int row = 0; row < chart->y.count; row++)
        for (int column = 0; column < chart->x.count; column++) {
            Tile *tile = chart_tile(chart, column, row);
            const int x = parameter_index(&other->x, chart->x.names[column]);
            const int y = parameter_index(&other->y, chart->y.names[row]);
            const Tile against = x >= 0 && y >= 0 ? *chart_tile(other, x, y) : (Tile){0};
            if (tile->state != TILE_DONE) continue;
            tile->state = against.state;
            tile->value -= against.value;
            if (tile->state == TILE_DONE) largest = fmax(largest, fabs(tile->value));
        }
    if (other->warning) chart_warn(chart, "in what is subtracted, %s", other->warning);
    int64_t *runs = ARENA_NEW(&chart->arena, int64_t, chart->run_count + other->run_count);
    chart->title = arena_print(&chart->arena, "%s minus %s's", capitalised(chart->heat.label).text, other_name);
    TRY(arena_check(&chart->arena, error));
    for (int i = 0; i < chart->run_count; i++) runs[i] = chart->runs[i];
    for (int i = 0; i < other->run_count; i++) runs[chart->run_count++] = other->runs[i];
    chart->runs = runs;
    chart->scale = SCALE_DIFFERENCE;
    chart->heat.most = chart->heat.fixed ? 1 : largest;
    chart->heat.least = -chart->heat.most;
    chart->heat.fixed = true;
    chart->heat.name = chart->heat.label = "difference";
    chart_fit(chart);
    return STATUS_OK;
}
