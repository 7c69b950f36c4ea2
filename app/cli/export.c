#include <string.h>

#include "app/cli/listing.h"
#include "app/cli/print.h"
#include "app/cli/scores.h"
#include "app/cli/selection.h"
#include "app/cli/warning.h"
#include "db/field_name.h"
#include "engine/base/numbers.h"
#include "views/export/export.h"
#include "views/text.h"

#define PALETTES "viridis|field"
#define TABLES "table|summary|tasks"
enum { TABLE_OF_RUNS, TABLE_OF_SETTINGS, TABLE_OF_TASKS }; // in that order

static const Flag FLAGS[] = {
    {"output", "FILE", ".pdf, .svg or .png, or .csv, .md or .tex for the data; without it the chart is printed", 'o'},
    {"x", "NAME", "the parameter or metric along the x axis"},
    {"y", "NAME", "the metric, parameter or series along the y axis"},
    {"by", "NAMES", "the parameters whose values each get a line"},
    {"over", "NAMES", "parameters to average a curve over, such as source or depth,keys"},
    {"value", "NAME", "the metric that colours a map"},
    {"minus", "FILTER", "show a map's difference from that of these runs, as in method=topk"},
    {"log", "x|y|xy|none", "the axes with a log scale"},
    {"size", FIGURE_SIZES, "the width of a paper's column (the default), of its page, or of a slide"},
    {"palette", PALETTES, "a map's colours; viridis, the default, suits colour-blind readers"},
    {"title", "TEXT", "a title in place of the figure's own"},
    FLAG_DB,
    {0},
};

static Status find_figure(const Arguments *arguments, const Figure **figure, Error *error) {
    static const char *const AXES[] = {"x", "y", "by", "value", "over"};
    *figure = figure_find(arguments->operands[0]);
    if (!*figure) {
        char names[256] = "";
        for (const Figure *each = FIGURES; each->name; each++) text_append(names, sizeof names, "%s, ", each->name);
        return FAIL(error, STATUS_BAD_INPUT, "there is no figure '%s'; choose %stable, summary or tasks",
                    arguments->operands[0], names);
    }
    for (size_t i = 0; i < sizeof AXES / sizeof *AXES; i++) {
        const bool needed = param_word_index((*figure)->needs, AXES[i]) >= 0;
        if (needed && !arguments_have(arguments, AXES[i]))
            return FAIL(error, STATUS_BAD_INPUT, "the figure '%s' needs --%s", (*figure)->name, AXES[i]);
        if (!needed && arguments_have(arguments, AXES[i]) && param_word_index((*figure)->allows, AXES[i]) < 0)
            return FAIL(error, STATUS_BAD_INPUT, "the figure '%s' takes no --%s", (*figure)->name, AXES[i]);
    }
    return STATUS_OK;
}

// A series is named as typed, since it is no field.
static Status read_axes(const Arguments *arguments, Store *store, const Figure *figure, Arena *arena, FigureAxes *axes,
                        Error *error) {
    static const char *const FLAG_NAMES[] = {"x", "y", "value", "by", "over"};
    const char **names[] = {&axes->x, &axes->y, &axes->value, &axes->by, &axes->over};
    for (int i = 0; i < COUNT_OF(names); i++) {
        const char *typed = *names[i] = settings_get(&arguments->flags, FLAG_NAMES[i]);
        if (!typed || strcmp(figure->name, "series") == 0) continue;
        if (strchr(typed, ',') && names[i] != &axes->by && names[i] != &axes->over)
            return FAIL(error, STATUS_BAD_INPUT, "--%s takes one name, not '%s'", FLAG_NAMES[i], typed);
        const Status status = store_field_names(store, typed, arena, names[i], error);
        if (status != STATUS_OK) error_add_context(error, "--%s", FLAG_NAMES[i]);
        TRY(status);
    }
    return STATUS_OK;
}

static Status build(const Arguments *chooser, Store *store, const Figure *figure, Chart *chart, Error *error) {
    FigureAxes axes;
    TRY(read_axes(chooser, store, figure, &chart->arena, &axes, error));
    SCOPED_RUN_LIST(runs);
    TRY(select_for_figure(chooser, 1, store, figure, &axes, &runs, error));
    return figure->build(RUNS_OF(runs), &axes, chart, error);
}

static Status subtract(const Arguments *arguments, Store *store, const Figure *figure, Chart *chart, Error *error) {
    if (chart->kind != CHART_HEATMAP) return FAIL(error, STATUS_BAD_INPUT, "--minus applies only to a map");
    const char *filter = settings_get(&arguments->flags, "minus");
    Arguments chooser = *arguments;
    chooser.count = 2;
    chooser.operands = (char *[]){arguments->operands[0], (char *)filter, NULL};
    TRY(settings_set(&chooser.flags, "value", chart->heat.name, error)); // or accuracy might be taken from retention
    SCOPED_CHART(other);
    TRY(build(&chooser, store, figure, &other, error));
    chart->note = arena_print(&chart->arena, "Subtracted: %s. %s", other.subject, chart->note ? chart->note : "");
    return chart_subtract(chart, &other, strncmp(filter, "method=", 7) == 0 ? filter + 7 : filter, error);
}

static Status adjust(const Arguments *arguments, Chart *chart, Error *error) {
    int palette = 0, logs = -1;
    TRY(arguments_word(arguments, "palette", PALETTES, &palette, error));
    TRY(arguments_word(arguments, "log", "none|x|y|xy", &logs, error));
    if (chart->scale != SCALE_DIFFERENCE) chart->scale = (HeatScale)palette;
    if (arguments_have(arguments, "title")) chart->title = settings_get(&arguments->flags, "title");
    if (logs < 0) return STATUS_OK;
    if (chart->kind != CHART_LINES) return FAIL(error, STATUS_BAD_INPUT, "--log applies only to a chart of lines");
    chart->x.log = logs & 1;
    chart->y.log = logs & 2;
    chart_fit(chart);
    return STATUS_OK;
}

static Status check_table_flags(const Arguments *arguments, Error *error) {
    for (Setting each = {0}; settings_next(&arguments->flags, &each);) {
        if (param_word_index("x|y|by|over|value|minus", each.name) >= 0)
            return FAIL(error, STATUS_BAD_INPUT, "a table takes no --%s", each.name);
        if (param_word_index("output|db", each.name) < 0) print_warning("a table has no use for --%s", each.name);
    }
    return STATUS_OK;
}

static Status export_scores(const Arguments *arguments, Store *store, bool by_task, const char *path, Error *error) {
    SCOPED_ARENA(arena);
    SCOPED_SCOREBOARD(board);
    SCOPED_TABLE(table);
    RunIds ids;
    TableFormat format = TABLE_TEXT;
    if (path) TRY(export_table_format(path, &format, error));
    TRY(select_evaluation(arguments, 1, store, &arena, &ids, error));
    TRY(scores_load(store, ids, &board, error));
    TRY(by_task ? table_of_tasks(&board, &table, error)
                : table_of_settings(&board, format == TABLE_CSV, &table, error));
    if (path) return export_table(&table, path, error);
    table_write(&table, TABLE_TEXT, stdout);
    return STATUS_OK;
}

static Status export_runs(const Arguments *arguments, Store *store, const char *path, Error *error) {
    SCOPED_ARENA(arena);
    SCOPED_PENDING_FILE(output);
    RunIds ids;
    TableFormat format = TABLE_TEXT;
    TRY(select_ids(arguments, 1, store, &arena, &ids, error));
    if (!path) return listing_write_table(store, ids, true, format, stdout, error);
    TRY(export_table_format(path, &format, error));
    TRY(pending_file_open(&output, path, error));
    TRY(listing_write_table(store, ids, format != TABLE_CSV, format, output.stream, error));
    return pending_file_commit(&output, error);
}

static Status export(const Arguments *arguments, Error *error) {
    SCOPED_WORKBENCH(workbench);
    SCOPED_CHART(chart);
    const char *path = settings_get(&arguments->flags, "output");
    const int table = param_typed_index(TABLES, arguments->operands[0]);
    const Figure *figure = NULL;
    int size = SIZE_COLUMN;
    TRY(arguments_word(arguments, "size", FIGURE_SIZES, &size, error));
    TRY(table < 0 ? find_figure(arguments, &figure, error) : check_table_flags(arguments, error));
    TRY(arguments_open_store(arguments, &workbench, error));
    if (table == TABLE_OF_RUNS) return export_runs(arguments, workbench.store, path, error);
    if (table >= 0) return export_scores(arguments, workbench.store, table == TABLE_OF_TASKS, path, error);
    TRY(build(arguments, workbench.store, figure, &chart, error));
    if (arguments_have(arguments, "minus")) TRY(subtract(arguments, workbench.store, figure, &chart, error));
    TRY(adjust(arguments, &chart, error));
    if (!path) return print_chart(&chart, error);
    TRY(export_chart(&chart, path, (FigureSize)size, error));
    if (chart.warning) print_warning("%s", chart.warning);
    fputs("Wrote ", stderr);
    text_write(stderr, path);
    fprintf(stderr, " from %d run%s%s.\n", chart.run_count, plural(chart.run_count),
            export_is_figure(path) ? ", with its data (.csv) and script (.gp)" : "");
    return STATUS_OK;
}

const Command EXPORT_COMMAND = {
    .name = "export",
    .operands = "FIGURE [ID|FILTER]...",
    .summary =
        "Draws stored runs as niah, residual, tail, survival, latency, kl, throughput, token, curve, map or series, or "
        "writes them as table, summary or tasks",
    .fewest = 1,
    .most = ANY_NUMBER,
    .flags = FLAGS,
    .run = export};
