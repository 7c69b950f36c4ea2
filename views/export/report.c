#include "views/export/report.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "engine/base/numbers.h"
#include "views/charts/charts.h"
#include "views/export/methods.h"
#include "views/model/throughput.h"
#include "views/text.h"

enum { MOST_OVERLAID = 8, MOST_TABLE_ROWS = 200 };

typedef struct {
    FILE *file;
    const char *folder;
    int figures;
    Status status; // of the first figure that could not be written
    Error error;
} Report;

// A chart that no run has anything for is passed over. If it is left out for any other `cause`, the report says so.
static void add_figure(Report *report, const char *name, Chart *chart, Status built, const Error *cause) {
    static const char *const ENDINGS[] = {"png", "pdf"}; // the script that stays is the last one's
    if (built == STATUS_OK) {
        const Label stem = label_of("%02d-%s", ++report->figures, name);
        for (int i = 0; i < COUNT_OF(ENDINGS); i++) {
            char path[PATH_MAX];
            Error error;
            snprintf(path, sizeof path, "%s/%s.%s", report->folder, stem.text, ENDINGS[i]);
            const Status status = export_chart(chart, path, SIZE_PAGE, &error);
            if (status != STATUS_OK && report->status == STATUS_OK) report->error = error, report->status = status;
        }
        fputs("\n![", report->file);
        markdown_write(report->file, chart->title);
        fprintf(report->file, "](%s.png)\n\nFigure %d: [PDF](%s.pdf), [data](%s.csv), [script](%s.gp).\n", stem.text,
                report->figures, stem.text, stem.text, stem.text);
    } else if (strncmp(cause->message, "no run ", 7) != 0) {
        fputs("\nThere is no figure of ", report->file);
        markdown_write(report->file, label_of("%s: ", name).text);
        markdown_write(report->file, cause->message);
        fputs(".\n", report->file);
    }
    chart_free(chart);
}

static Status add_table(Report *report, Runs runs, Error *error) {
    SCOPED_TABLE(table);
    if (runs.count > MOST_TABLE_ROWS) {
        fprintf(report->file, "\nThe %d runs are too many for a table here; [runs.csv](runs.csv) has them.\n",
                runs.count);
        return STATUS_OK;
    }
    TRY(table_of_runs(runs, true, &table, error));
    fputc('\n', report->file);
    table_write(&table, TABLE_MARKDOWN, report->file);
    return STATUS_OK;
}

static void add_charts(Report *report, Runs runs) {
    const char *const plotted[] = {"accuracy", runs_quality(runs), "survival", "step_us"};
    static const char *const SERIES[] = {"residual", "mass_by_layer", "survival", "survival_by_layer"};
    Chart chart = {0};
    Error error;
    const char *x = runs_most_varied(runs);
    for (int i = 0; x && i < COUNT_OF(plotted); i++)
        add_figure(report, plotted[i], &chart, chart_curve(runs, &(CurveSpec){x, plotted[i]}, &chart, &error), &error);
    add_figure(report, "throughput", &chart, chart_throughput(runs, NULL, &chart, &error), &error);
    if (runs.count > MOST_OVERLAID) {
        fprintf(report->file, "\nThe figures of single runs that follow show the newest %d.\n", MOST_OVERLAID);
        runs = (Runs){MOST_OVERLAID, runs.items + runs.count - MOST_OVERLAID};
    }
    for (int i = 0; i < COUNT_OF(SERIES); i++) {
        const Series *series = result_series(runs.items[0], SERIES[i]);
        if (series && series->count > 1)
            add_figure(report, SERIES[i], &chart, chart_series(runs, SERIES[i], &chart, &error), &error);
    }
    add_figure(report, "tail", &chart, chart_tail(runs, &chart, &error), &error);
    add_figure(report, "latency", &chart, chart_latency(runs, &chart, &error), &error);
    add_figure(report, "token", &chart, chart_token_time(runs, &chart, &error), &error);
}

// Runs of one source, and all or none of them in one needle grid.
static Status add_section(Report *report, Runs runs, Error *error) {
    const bool is_grid = run_text(runs.items[0], "grid") != NULL;
    char subject[512];
    runs_describe(runs, false, subject, sizeof subject);
    fputs(is_grid ? "\n## Needle grid on " : "\n## ", report->file);
    markdown_write(report->file, subject);
    fputc('\n', report->file);
    if (!is_grid) {
        TRY(add_table(report, runs, error));
        add_charts(report, runs);
        return STATUS_OK;
    }
    Chart chart = {0};
    const MapSpec spec = needle_map_spec(runs);
    add_figure(report, "niah", &chart, chart_map(runs, &spec, &chart, error), error);
    return STATUS_OK;
}

static bool share_a_section(const Result *a, const Result *b) {
    const Names names = run_text(a, "grid") ? (Names){2, {"grid", "method"}} : (Names){2, {"grid", "source"}};
    return runs_agree(a, b, &names);
}

static Status add_sections(Report *report, Runs runs, Error *error) {
    SCOPED_ARENA(arena);
    const Result **items = ARENA_NEW(&arena, const Result *, runs.count);
    bool *taken = ARENA_NEW(&arena, bool, runs.count);
    TRY(arena_check(&arena, error));
    for (int first = 0; first < runs.count; first++) {
        if (taken[first]) continue;
        Runs section = {.items = items};
        for (int i = first; i < runs.count; i++)
            if (!taken[i] && share_a_section(runs.items[first], runs.items[i])) {
                taken[i] = true;
                items[section.count++] = runs.items[i];
            }
        if (section.count) TRY(add_section(report, section, error));
    }
    return STATUS_OK;
}

Status export_report(Runs runs, const char *folder, Error *error) {
    if (mkdir(folder, 0777) != 0 && errno != EEXIST)
        return FAIL(error, STATUS_BAD_INPUT, "cannot make the folder %s: %s", folder, strerror(errno));
    char path[PATH_MAX];
    SCOPED_TABLE(table);
    SCOPED_PENDING_FILE(output);
    snprintf(path, sizeof path, "%s/runs.csv", folder);
    TRY(table_of_runs(runs, false, &table, error));
    TRY(export_table(&table, path, error));
    snprintf(path, sizeof path, "%s/report.md", folder);
    TRY(pending_file_open(&output, path, error));
    Report report = {output.stream, folder};
    fprintf(report.file, "# Sparse attention: %d run%s\n\n[runs.csv](runs.csv) has every value.\n", runs.count,
            plural(runs.count));
    TRY(add_sections(&report, runs, error));
    fputs("\n## Methods\n\n", report.file);
    write_methods(report.file, runs);
    TRY(pending_file_commit(&output, error));
    if (report.status != STATUS_OK) *error = report.error;
    return report.status;
}
