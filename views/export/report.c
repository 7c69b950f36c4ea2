#include "views/export/report.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "engine/base/numbers.h"
#include "views/charts/charts.h"
#include "views/export/document.h"
#include "views/export/methods.h"
#include "views/model/scoreboard.h"
#include "views/model/throughput.h"
#include "views/text.h"

enum { MOST_OVERLAID = 8, MOST_TABLE_ROWS = 200 };

typedef struct {
    Document *document;
    const char *folder;
    int figures;
    Status status; // of the first figure that could not be written
    Error error;
} Report;

// A chart that no run has anything for is passed over. If it is left out for any other `cause`, the report says so.
static void add_figure(Report *report, const char *name, Chart *chart, Status built, const Error *cause) {
    static const char *const ENDINGS[] = {"png", "pdf"}; // the script that stays is the last one's
    if (built == STATUS_OK) {
        chart_fit_closely(chart);
        const Label stem = label_of("%02d-%s", ++report->figures, name);
        for (int i = 0; i < COUNT_OF(ENDINGS); i++) {
            char path[PATH_MAX];
            Error error;
            snprintf(path, sizeof path, "%s/%s.%s", report->folder, stem.text, ENDINGS[i]);
            const Status status = export_chart(chart, path, SIZE_PAGE, &error);
            if (status != STATUS_OK && report->status == STATUS_OK) {
                report->error = error;
                report->status = status;
            }
        }
        document_figure(report->document, report->figures, chart->title, stem.text);
    } else if (strncmp(cause->message, "no run ", 7) != 0) {
        char text[2 * sizeof cause->message];
        snprintf(text, sizeof text, "There is no figure of %s: %s.", name, cause->message);
        document_paragraph(report->document, text);
    }
    chart_free(chart);
}

static Status add_table(Report *report, Runs runs, Error *error) {
    SCOPED_TABLE(table);
    if (runs.count > MOST_TABLE_ROWS) {
        document_link(report->document, "runs.csv",
                      label_of("has these %d runs, which are too many for a table here.", runs.count).text);
        return STATUS_OK;
    }
    TRY(table_of_runs(runs, true, &table, error));
    document_table(report->document, &table);
    return STATUS_OK;
}

static Status add_scores(Report *report, Runs runs, Error *error) {
    SCOPED_SCOREBOARD(board);
    SCOPED_TABLE(table);
    for (int i = 0; i < runs.count; i++)
        if (run_judges_model(runs.items[i])) TRY(scoreboard_add(&board, runs.items[i], error));
    if (!board.count) return STATUS_OK;
    TRY(scoreboard_finish(&board, error));
    TRY(table_of_settings(&board, false, &table, error));
    document_paragraph(report->document, board.prompts_differ
                                             ? "Means by setting. The settings ran on different prompts."
                                             : "Means by setting, with 95% intervals over the prompts.");
    document_table(report->document, &table);
    document_paragraph(report->document, "Each run:");
    return STATUS_OK;
}

static Runs newest(Runs runs) {
    return runs.count > MOST_OVERLAID ? (Runs){MOST_OVERLAID, runs.items + runs.count - MOST_OVERLAID} : runs;
}

static bool is_needle_cell(const Result *run, const Result *unused) {
    (void)unused;
    return run_text(run, "depth") != NULL;
}

// Six at most: a model's verdict has the first and those of its kind, and so has a replay's.
static void add_main_figures(Report *report, const Verdict *verdict) {
    SCOPED_ARENA(arena);
    Chart chart = {0};
    Error error;
    const Runs few = newest(verdict->chosen);
    add_figure(report, "tradeoff", &chart, chart_tradeoff(verdict, &chart, &error), &error);
    if (verdict->speed)
        add_figure(report, "token", &chart, chart_token_time((Runs){1, &verdict->speed}, &chart, &error), &error);
    if (verdict->timed.count > 1 && runs_varying(verdict->timed).count)
        add_figure(report, "throughput", &chart, chart_throughput(verdict->timed, NULL, &chart, &error), &error);
    const Runs cells = runs_where(verdict->chosen, is_needle_cell, NULL, &arena);
    const MapSpec spec = needle_map_spec(cells);
    if (cells.count > 1) add_figure(report, "niah", &chart, chart_map(cells, &spec, &chart, &error), &error);
    if (verdict->subject == SUBJECT_MODEL) {
        add_figure(report, "budgets", &chart, chart_layer_budgets(few.items[0], &chart, &error), &error);
        add_figure(report, "kl_by_token", &chart, chart_series(few, "kl_by_token", &chart, &error), &error);
        return;
    }
    const char *by_layer = verdict->subject == SUBJECT_INDEXER ? "survival_by_layer" : "mass_by_layer";
    if (result_series(few.items[0], by_layer) && result_series(few.items[0], by_layer)->count > 1)
        add_figure(report, by_layer, &chart, chart_series(few, by_layer, &chart, &error), &error);
    add_figure(report, "latency", &chart, chart_latency(few, &chart, &error), &error);
}

static void add_verdict(Report *report, const Verdict *verdict) {
    Document *document = report->document;
    document_heading(document, "Verdict");
    document_headline(document, verdict->headline, !verdict->prefers_dense);
    for (int i = 0; i < verdict->finding_count; i++)
        document_finding(document, verdict->findings[i].label, verdict->findings[i].text);
    document_list(document, "Not measured", verdict->unmeasured.items, verdict->unmeasured.count);
    if (!verdict->chosen.count) return;
    document_heading(document, "Evidence");
    if (verdict->subject != SUBJECT_INDEXER)
        document_paragraph(document,
                           "For each token that it writes, a model reads a key for every token before it. That is "
                           "dense attention. A sparse method reads only its budget, which is a share of them.");
    if (verdict->subject == SUBJECT_MODEL)
        document_paragraph(document,
                           "KL is how far that moves the model's probabilities for the next token, and 0 is not at "
                           "all. Perplexity is how surprised the model is by the text, and lower is better.");
    add_main_figures(report, verdict);
}

static void add_charts(Report *report, Runs runs) {
    const char *const plotted[] = {"accuracy", runs_quality(runs), "survival", "step_us"};
    static const char *const SERIES[] = {"residual", "mass_by_layer", "survival", "survival_by_layer"};
    Chart chart = {0};
    Error error;
    const char *x = runs_most_varied(runs);
    for (int i = 0; x && i < COUNT_OF(plotted); i++)
        add_figure(report, plotted[i], &chart, chart_curve(runs, &(CurveSpec){x, plotted[i]}, &chart, &error), &error);
    if (runs_mean(runs, "token_us").count > 1)
        add_figure(report, "throughput", &chart, chart_throughput(runs, NULL, &chart, &error), &error);
    if (runs.count > MOST_OVERLAID) {
        document_paragraph(report->document,
                           label_of("The figures of single runs that follow show the newest %d.", MOST_OVERLAID).text);
        runs = newest(runs);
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
    char heading[600];
    runs_describe(runs, false, subject, sizeof subject);
    snprintf(heading, sizeof heading, "%s%s", is_grid ? "Needle grid on " : "", subject);
    document_fold(report->document, heading);
    if (!is_grid) {
        TRY(add_scores(report, runs, error));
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

static Status add_methods(Report *report, Runs runs, Error *error) {
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    if (!stream) return FAIL(error, STATUS_FAILED, "out of memory");
    write_methods(stream, runs);
    fclose(stream);
    document_fold(report->document, "Methods");
    document_paragraph(report->document, text ? text : "");
    free(text);
    return STATUS_OK;
}

Status export_report(Runs runs, const Verdict *verdict, const char *folder, Error *error) {
    if (mkdir(folder, 0777) != 0 && errno != EEXIST)
        return FAIL(error, STATUS_BAD_INPUT, "cannot make the folder %s: %s", folder, strerror(errno));
    char path[PATH_MAX];
    SCOPED_TABLE(table);
    SCOPED_DOCUMENT(document);
    snprintf(path, sizeof path, "%s/runs.csv", folder);
    TRY(table_of_runs(runs, false, &table, error));
    TRY(export_table(&table, path, error));
    const char *model = verdict->chosen.count ? run_text(verdict->chosen.items[0], "model") : NULL;
    const Label title =
        label_of("Sparse attention%s%.100s", model ? " for " : "", model ? format_setting(model).text : "");
    TRY(document_open(&document, folder, title.text, error));
    Report report = {.document = &document, .folder = folder};
    add_verdict(&report, verdict);
    document_heading(&document, "Appendix");
    document_link(&document, "runs.csv",
                  label_of("has every value of the %d run%s.", runs.count, plural(runs.count)).text);
    TRY(add_sections(&report, runs, error));
    TRY(add_methods(&report, runs, error));
    TRY(document_commit(&document, error));
    if (report.status != STATUS_OK) *error = report.error;
    return report.status;
}
