#include <inttypes.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/base/param.h"
#include "views/table.h"

// A table has no subtitle to say what its runs share, so it always names their source, method and kind of data.
static Names telling_fields(const RunSummary *summary) {
    static const char *const CAUTIONS[] = {"kernel", "omits", "failure"};
    Names names = {3, {"source", "data", "method"}};
    const Names varying = run_summary_varying(summary), fields = run_summary_fields(summary);
    for (int i = 0; i < varying.count; i++) names_add(&names, varying.items[i]);
    for (int i = 0; i < COUNT_OF(CAUTIONS); i++)
        if (names_have(&fields, CAUTIONS[i])) names_add(&names, CAUTIONS[i]);
    return names;
}

static Names telling_settings(Runs runs) {
    SCOPED_RUN_SUMMARY(summary);
    for (int i = 0; i < runs.count; i++) run_summary_add(&summary, runs.items[i]);
    return telling_fields(&summary);
}

static void set_setting(Table *table, int row, int column, const Result *run, const char *name) {
    const char *taken = strcmp(name, "backend") == 0 ? settings_get(&run->facts, name) : NULL; // and not "auto"
    const char *value = taken ? taken : run_text(run, name);
    if (value) table_set_text(table, row, column, format_setting(value).text, value);
}

static void add_all_settings(const Result *run, Names *names) {
    for (Setting each = {0}; settings_next(&run->params, &each);) names_add(names, each.name);
    for (Setting each = {0}; settings_next(&run->facts, &each);) names_add(names, each.name);
}

Status table_with_columns(Runs runs, const RunColumns *columns, Table *table, Error *error) {
    const Names settings = columns->settings, values = columns->values;
    TRY(table_create(table, 1 + runs.count, 1 + settings.count + values.count, error));
    table_set_text(table, 0, 0, "run", "id");
    for (int i = 0; i < settings.count; i++) table_set_text(table, 0, 1 + i, settings.items[i], NULL);
    for (int i = 0; i < values.count; i++)
        table_set_text(table, 0, 1 + settings.count + i, metric_or_plain(values.items[i]).label, values.items[i]);
    for (int row = 1; row <= runs.count; row++) {
        const Result *run = runs.items[row - 1];
        table_set_text(table, row, 0, label_of("%" PRId64, run->id).text, NULL);
        for (int i = 0; i < settings.count; i++) set_setting(table, row, 1 + i, run, settings.items[i]);
        for (int i = 0; i < values.count; i++)
            table_set_number(table, row, 1 + settings.count + i, metric_or_plain(values.items[i]).unit,
                             result_number(run, values.items[i]));
    }
    return arena_check(&table->arena, error);
}

Status table_of_values(Runs runs, const Names *values, Table *table, Error *error) {
    return table_with_columns(runs, &(RunColumns){telling_settings(runs), *values}, table, error);
}

RunColumns table_choose_columns(const RunSummary *summary, bool compact) {
    const Names fields = run_summary_fields(summary), reported = run_summary_reported(summary);
    RunColumns columns = {.settings = telling_fields(summary)};
    for (int i = 0; i < fields.count && !compact; i++) names_add(&columns.settings, fields.items[i]);
    for (int i = 0; i < reported.count; i++)
        if (!compact || reported_is_headline(&reported, reported.items[i]))
            names_add(&columns.values, reported.items[i]);
    return columns;
}

Status table_of_runs(Runs runs, bool compact, Table *table, Error *error) {
    SCOPED_RUN_SUMMARY(summary);
    for (int i = 0; i < runs.count; i++) run_summary_add(&summary, runs.items[i]);
    const RunColumns columns = table_choose_columns(&summary, compact);
    return table_with_columns(runs, &columns, table, error);
}

static void compare_value(Table *table, int row, Runs runs, const char *name) {
    const Metric metric = metric_or_plain(name);
    table_set_text(table, row, 0, metric.label, name);
    table_set_number(table, row, 1, metric.unit, result_number(runs.items[0], name));
    for (int i = 1; i < runs.count; i++) {
        const double value = result_number(runs.items[i], name), change = value - result_number(runs.items[0], name);
        table_set_number(table, row, 2 * i, metric.unit, value);
        if (!isnan(change))
            table_set_text(table, row, 2 * i + 1, format_change(metric.unit, change).text,
                           label_of("%.15g", change).text);
    }
}

Status table_of_comparison(Runs runs, bool alone, Table *table, Error *error) {
    const Names settings = alone ? telling_settings(runs) : runs_varying(runs), values = runs_reported(runs);
    TRY(table_create(table, 1 + settings.count + values.count, 2 * runs.count, error));
    table_set_text(table, 0, 0, "", "name");
    for (int i = 0; i < runs.count; i++) {
        const int column = i ? 2 * i : 1;
        table_set_text(table, 0, column, label_of("#%" PRId64, runs.items[i]->id).text, NULL);
        if (i) table_set_text(table, 0, column + 1, "change", NULL);
        for (int j = 0; j < settings.count; j++) set_setting(table, 1 + j, column, runs.items[i], settings.items[j]);
    }
    for (int i = 0; i < settings.count; i++) table_set_text(table, 1 + i, 0, settings.items[i], NULL);
    for (int i = 0; i < values.count; i++) compare_value(table, 1 + settings.count + i, runs, values.items[i]);
    return arena_check(&table->arena, error);
}

Status table_of_details(const Result *run, Table *table, Error *error) {
    const Runs alone = {1, &run};
    const Names values = runs_reported(alone);
    Names settings = {0};
    add_all_settings(run, &settings);
    TRY(table_create(table, 1 + values.count + settings.count, 2, error));
    table_set_text(table, 0, 0, "", "name");
    table_set_text(table, 0, 1, label_of("#%" PRId64, run->id).text, NULL);
    for (int i = 0; i < values.count; i++) compare_value(table, 1 + i, alone, values.items[i]);
    for (int i = 0; i < settings.count; i++) {
        table_set_text(table, 1 + values.count + i, 0, settings.items[i], NULL);
        set_setting(table, 1 + values.count + i, 1, run, settings.items[i]);
    }
    return arena_check(&table->arena, error);
}

static void set_headings(Table *table, const char *const *headings) {
    for (int column = 0; column < table->columns; column++) table_set_text(table, 0, column, headings[column], NULL);
}

static void set_run(Table *table, int row, int64_t run) {
    if (run) table_set_text(table, row, table->columns - 1, label_of("%" PRId64, run).text, NULL);
}

// A count that reads 128K is 131072 to a program.
static void set_place(Table *table, int row, int column, const Axis *axis, double place) {
    if (!axis->count || axis->places) {
        table_set_number(table, row, column, axis->unit, place);
        return;
    }
    const char *name = axis->names[(int)place];
    double count = 0;
    const bool is_short = strpbrk(name, "KM") && param_number(name, &count);
    table_set_text(table, row, column, name, is_short ? label_of("%.0f", count).text : NULL);
}

static Status table_of_tiles(const Chart *chart, Table *table, Error *error) {
    TRY(table_create(table, 1 + chart->x.count * chart->y.count, 5, error));
    set_headings(table, (const char *[]){chart->x.name, chart->y.name, chart->heat.name, "runs", "newest_run"});
    for (int i = 0; i < table->rows - 1; i++) {
        const Tile *tile = &chart->tiles[i];
        const int column = i % chart->x.count, row = i / chart->x.count;
        set_place(table, 1 + i, 0, &chart->x, column);
        set_place(table, 1 + i, 1, &chart->y, row);
        if (tile->state != TILE_DONE) continue;
        table_set_number(table, 1 + i, 2, chart->heat.unit, tile->value);
        table_set_number(table, 1 + i, 3, UNIT_COUNT, tile->count);
        set_run(table, 1 + i, tile->run);
    }
    return arena_check(&table->arena, error);
}

Status table_of_chart(const Chart *chart, Table *table, Error *error) {
    if (chart->kind == CHART_HEATMAP) return table_of_tiles(chart, table, error);
    int row = 1;
    for (int i = 0; i < chart->trace_count; i++) row += chart->traces[i].count;
    TRY(table_create(table, row, 5, error));
    set_headings(table, (const char *[]){chart->kind == CHART_BARS ? "stage" : "line", chart->x.name, chart->y.name,
                                         "error", "newest_run"});
    row = 1;
    for (const Trace *trace = chart->traces; trace < chart->traces + chart->trace_count; trace++)
        for (const Point *point = trace->points; point < trace->points + trace->count; point++, row++) {
            table_set_text(table, row, 0, trace->name, NULL);
            set_place(table, row, 1, &chart->x, point->x);
            set_place(table, row, 2, &chart->y, point->y);
            if (point->error > 0) table_set_number(table, row, 3, chart->y.unit, point->error);
            set_run(table, row, point->run);
        }
    return arena_check(&table->arena, error);
}
