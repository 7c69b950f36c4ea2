#include <inttypes.h>
#include <string.h>

#include "app/tui/ui.h"
#include "engine/base/numbers.h"
#include "engine/workloads/model_source.h"
#include "views/charts/charts.h"
#include "views/model/scoreboard.h"
#include "views/model/throughput.h"
#include "views/terminal/passage.h"
#include "views/text.h"

enum { GAP = 2, WIDEST_COLUMN = 22 };

static Runs compared(const Compare *compare) {
    return RUNS_OF(compare->runs);
}

// The first run's needle grid, or else a map of its own.
static Status build_map(Ui *ui, Chart *chart, Error *error) {
    const Result *first = ui->compare.runs.items[0];
    SCOPED_RUN_LIST(cells);
    if (run_grid(first)) TRY(run_list_load_grid(&cells, ui->store, first, error));
    const MapSpec spec = needle_map_spec(RUNS_OF(cells));
    if (cells.count) return chart_map(RUNS_OF(cells), &spec, chart, error);
    char words[1024] = "", name[PARAM_TEXT_SIZE];
    list_series(first, true, words, sizeof words);
    param_word_at(words, 0, name);
    return chart_grouped_series(first, name, chart, error);
}

static Status build_curve(const Compare *compare, Chart *chart, Error *error) {
    const Runs runs = compared(compare);
    const char *usual = isnan(run_number(runs.items[0], "mass")) ? "step_us" : runs_quality(runs);
    if (run_judges_model(runs.items[0])) usual = "kl";
    if (run_times_model(runs.items[0])) usual = "tokens_per_second";
    const CurveSpec spec = {runs_most_varied(runs), *compare->plotted ? compare->plotted : usual};
    return spec.x ? chart_curve(runs, &spec, chart, error) : FAIL(error, STATUS_BAD_INPUT, "nothing varies");
}

static void build_charts(Ui *ui) {
    Compare *compare = &ui->compare;
    PaneSet *pane_set = &compare->pane_set;
    Chart chart = {0};
    Error error;
    char words[1024] = "", series[PARAM_TEXT_SIZE];
    list_series(compare->runs.items[0], false, words, sizeof words);
    param_word_at(words, MAX(param_word_index(words, compare->series), 0), series);
    pane_set_free(pane_set);
    pane_set->count = 0;
    if (run_has_text(compare->runs.items[0]) && run_judges_model(compare->runs.items[0])) {
        Pane *pane = &pane_set->panes[pane_set->count++];
        pane->tab = "replies";
        pane_take_replies(pane, compared(compare), false);
    }
    if (compare->runs.count == 1) pane_set_offer(pane_set, "map", &chart, build_map(ui, &chart, &error));
    pane_set_offer(pane_set, "curve", &chart, build_curve(compare, &chart, &error));
    pane_set_offer(pane_set, "series", &chart, chart_series(compared(compare), series, &chart, &error));
    const Status status =
        (run_times_model(compare->runs.items[0]) ? chart_token_time : chart_latency)(compared(compare), &chart, &error);
    pane_set_offer(pane_set, "latency", &chart, status);
    pane_set_settle(pane_set);
}

static Status enter(Ui *ui) {
    Compare *compare = &ui->compare;
    if (ui->view->update && ui->task_view.opener == &COMPARE_VIEW) return STATUS_OK;
    if (ui->view != &BROWSER_VIEW) TRY(browser_search(ui));
    MarkedRuns ids = browser_chosen(&ui->browser);
    const Explore *explore = &ui->explore;
    if (ui->view == &EXPLORE_VIEW && explore->baseline.id && explore->shown.id &&
        explore->shown.id != explore->baseline.id)
        ids = (MarkedRuns){2, {explore->baseline.id, explore->shown.id}};
    if (!ids.count) return FAIL(&ui->error, STATUS_BAD_INPUT, "there are no runs to compare yet");
    Compare loaded = {.pane_set.focus = SIDE};
    Status status = run_list_load(&loaded.runs, ui->store, (RunIds){ids.count, ids.ids}, &ui->error);
    if (status == STATUS_OK)
        status = ids.count == 1 ? table_of_details(loaded.runs.items[0], &loaded.table, &ui->error)
                                : table_of_comparison(compared(&loaded), false, &loaded.table, &ui->error);
    compare_close(status == STATUS_OK ? compare : &loaded);
    TRY(status);
    *compare = loaded;
    build_charts(ui);
    return STATUS_OK;
}

static int column_width(const Table *table, int column) {
    return MIN(table_column_width(table, column), WIDEST_COLUMN);
}

// A change is green if it is for the better.
static Style field_style(const Table *table, int row, int column) {
    const char *name = table_field(table, row, 0)->exact, *text = table_field(table, row, column)->text;
    if (row == 0) return ACCENT;
    if (column < 3 || column % 2 == 0) return name && column && metric_is_headline(name) ? STRONG : PLAIN;
    const int gain = name ? metric_or_plain(name).better * ((*text == '+') - (*text == '-')) : 0;
    return gain > 0 ? GOOD : gain < 0 ? BAD : MUTED;
}

static void draw_table(Compare *compare, Area area) {
    const Table *table = &compare->table;
    const Result *first = compare->runs.items[0];
    const Label kl = format_value(UNIT_NUMBER, result_number(first, "kl"));
    const Label title = compare->runs.count == 1 ? label_of("Run%s%.20s", *kl.text ? ", KL " : "", kl.text)
                                                 : label_of("%d runs", compare->runs.count);
    const Area inside = area_frame(area, title.text, compare->pane_set.focus == SIDE);
    compare->first_row = MAX(MIN(compare->first_row, table->rows - inside.height), 0);
    compare->first_column = MAX(MIN(compare->first_column, table->columns - 2), 0);
    for (int column = 0, x = 0; column < table->columns; column = column ? column + 1 : 1 + compare->first_column) {
        const bool is_last = column == table->columns - 1;
        const int width = is_last && column == 1 ? inside.width - x : column_width(table, column);
        if (x + width > inside.width && column > 1 + compare->first_column) {
            area_put(area, area.width - 1, 1, ACCENT, L'›');
            break;
        }
        const Area strip = area_part(inside, (Rect){x, 0, width, inside.height});
        for (int y = 0, row = 0; y < strip.height && row < table->rows; row = ++y + compare->first_row) {
            const char *text = table_field(table, row, column)->text;
            if (text && column) area_text_right(strip, strip.width, y, field_style(table, row, column), text);
            if (text && !column) area_text(strip, 0, y, PLAIN, text);
        }
        x += width + GAP;
    }
    if (compare->first_row + inside.height < table->rows) area_put(area, area.width - 1, area.height - 2, ACCENT, L'▼');
}

static void draw(Ui *ui, Area body, Area help) {
    Compare *compare = &ui->compare;
    int width = 4 - GAP;
    for (int column = 0; column < compare->table.columns; column++)
        width += column_width(&compare->table, column) + GAP;
    if (compare->runs.count == 1) width = MIN(width, body.width / 2); // its long values can be cut
    draw_table(compare, pane_set_draw(&compare->pane_set, body, width, ui->palette));
    char subject[512];
    runs_describe(compared(compare), true, subject, sizeof subject);
    area_text(help, 0, 0, PLAIN, subject);
}

static Status scroll_down(Ui *ui) {
    ui->compare.first_row += ui->amount;
    return STATUS_OK;
}

static Status scroll_across(Ui *ui) {
    ui->compare.first_column += ui->amount;
    return STATUS_OK;
}

static Status ask_side_file(Ui *ui, LineEditor *editor) {
    TRY(ask_table_file(ui, editor));
    editor->help = ".csv, .md or .tex for the table; .pdf, .svg or .png for the first chart";
    return STATUS_OK;
}

static Status export_side(Ui *ui) {
    return export_is_figure(ui->argument) ? export_front_chart(ui) : export_as_table(ui, &ui->compare.table);
}

static Status next_series(Ui *ui) {
    char words[1024] = "";
    list_series(ui->compare.runs.items[0], false, words, sizeof words);
    cycle_word(words, ui->compare.series);
    build_charts(ui);
    return STATUS_OK;
}

static void offer_metrics(const Ui *ui, LineEditor *editor) {
    const Names names = runs_reported(compared(&ui->compare));
    for (int i = 0; i < names.count; i++)
        line_editor_offer(editor, names.items[i], metric_or_plain(names.items[i]).help);
}

static Status ask_metric(Ui *ui, LineEditor *editor) {
    (void)ui;
    editor->label = label_of("plot");
    editor->complete = offer_metrics;
    return STATUS_OK;
}

static Status plot(Ui *ui) {
    const Names names = runs_reported(compared(&ui->compare));
    if (!names_have(&names, ui->argument))
        return FAIL(&ui->error, STATUS_BAD_INPUT, "these runs have no metric '%s'", ui->argument);
    snprintf(ui->compare.plotted, NAME_SIZE, "%s", ui->argument);
    build_charts(ui);
    return STATUS_OK;
}

static Status dive(Ui *ui) {
    const Pane *pane = pane_set_focused(&ui->compare.pane_set);
    SCOPED_RESULT(run);
    int64_t id = ui->compare.runs.items[0]->id;
    if (pane && pane->chart.kind == CHART_HEATMAP) {
        const ChartCursor cursor = chart_move(&pane->chart, pane->cursor, 0, 0);
        id = chart_tile(&pane->chart, cursor.column, cursor.row)->run;
    }
    if (pane && pane->draw_text) id = pane->texts.items[chart_move(&pane->chart, pane->cursor, 0, 0).row]->id;
    if (!id) return FAIL(&ui->error, STATUS_BAD_INPUT, "this cell has no run");
    TRY(store_load(ui->store, id, &run, &ui->error));
    if (model_source_name(run_text(&run, "source"))) return dive_into_model(ui, &run, pane);
    return dive_open(ui, &run.params, &run, pane);
}

void compare_close(Compare *compare) {
    run_list_free(&compare->runs);
    table_free(&compare->table);
    pane_set_free(&compare->pane_set);
}

static const Action TABLE_ACTIONS[] = {
    {"down", "j|Down", "scroll down", scroll_down, 1, "↑↓ scroll"},
    {"up", "k|Up", "scroll up", scroll_down, -1},
    {"right", "l|Right", "scroll right", scroll_across, 1},
    {"left", "h|Left", "scroll left", scroll_across, -1},
    {"export", "e", "export the table", export_side, .hint = "e export", .ask = ask_side_file},
    {0},
};

static const Action ACTIONS[] = {
    {"enter", "Enter", "explain the run or the cell", dive, .hint = "Enter dive"},
    {"series", "v", "show the next series", next_series, .hint = "v series"},
    {"plot", "y", "choose the metric of the curve", plot, .ask = ask_metric},
    {0},
};

const View COMPARE_VIEW = {
    .title = "Compare",
    .actions = ACTIONS,
    .side_actions = TABLE_ACTIONS,
    .draw = draw,
    .enter = enter,
    .panes_at = offsetof(Ui, compare.pane_set),
    .parent = &BROWSER_VIEW,
};
