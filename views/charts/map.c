#include <string.h>

#include "engine/base/numbers.h"
#include "views/charts/building.h"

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

// A mean over unlike settings would pass for the result of one, so the note owns up to it.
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
