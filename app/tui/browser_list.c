// Which runs the table has, and which of them are loaded.
#include <string.h>

#include "app/tui/ui.h"
#include "db/filter.h"
#include "engine/base/clock.h"
#include "engine/base/numbers.h"

enum { PAGE_MARGIN = 16, LEADING_PARAMETERS = 4 };

static const double MICROSECONDS_BETWEEN_LOOKS = 5e5;

// A filter on one of these names also finds the runs that would be hidden.
static bool lifts_fold(const char *text) {
    Filter filter;
    return filter_parse(text, &filter, &(Error){0}) == STATUS_OK &&
           param_word_index("id|tag|note|grid|origin|sweep", filter.name) >= 0;
}

static Status find(const Browser *browser, Store *store, Arena *arena, RunIds *found, Error *warning, Error *error) {
    static const char *const FOLDS[] = {ORIGIN_DETAIL, ORIGIN_DETAIL "," ORIGIN_MAIN, NULL};
    FilterTexts filters;
    TRY(filter_split(browser->filter, arena, &filters, error));
    RunQuery query = {filters.items, filters.count, .folded = FOLDS[browser->hiding], .warning = warning};
    for (int i = 0; i < filters.count; i++)
        if (lifts_fold(filters.items[i])) query.folded = NULL;
    TRY(store_find(store, &query, arena, found, error));
    return *browser->sort ? store_sort(store, browser->sort, browser->ascending, found, error) : STATUS_OK;
}

Status browser_search(Ui *ui) {
    Browser *browser = &ui->browser;
    SCOPED_ARENA(arena);
    RunIds found = {0};
    const double start = clock_microseconds();
    TRY(store_version(ui->store, &browser->version, &ui->error));
    Error warning = {0};
    TRY(find(browser, ui->store, &arena, &found, &warning, &ui->error));
    if (*warning.message) ui_say(ui, CAUTION, "%s", warning.message);
    const int64_t current = browser->row > 0 ? browser->found.ids[browser->row] : 0;
    browser->row = MAX(MIN(browser->row, found.count - 1), 0);
    for (int i = 0; current && i < found.count; i++)
        if (found.ids[i] == current) browser->row = i;
    const Arena replaced = browser->arena;
    browser->arena = arena;
    arena = replaced;
    browser->found = found;
    browser->columns.count = 0;
    run_list_free(&browser->page);
    // Reloading is limited, so that a large database that is written all the time leaves most of this thread to the
    // keyboard.
    browser->next_look = clock_microseconds() + fmax(MICROSECONDS_BETWEEN_LOOKS, 20 * (clock_microseconds() - start));
    return STATUS_OK;
}

Status browser_follow(Ui *ui, bool *changed) {
    if (clock_microseconds() < ui->browser.next_look) return STATUS_OK;
    int64_t version = 0;
    ui->browser.next_look = clock_microseconds() + MICROSECONDS_BETWEEN_LOOKS;
    TRY(store_version(ui->store, &version, &ui->error));
    if (version == ui->browser.version) return STATUS_OK;
    *changed = true;
    return browser_search(ui);
}

// What varies comes first, but never so much of it that the main results are pushed out of view.
static void choose_columns(Browser *browser) {
    const Runs runs = RUNS_OF(browser->page);
    const Names varying = runs_varying(runs), values = runs_reported(runs);
    const ParamList all = catalog_all();
    Names *columns = &browser->columns;
    *columns = (Names){3, {"id", "source", "method"}};
    for (int i = 0; i < runs.count; i++)
        if (*browser->annotations[i].tags) names_add(columns, "tag");
    const int most = columns->count + LEADING_PARAMETERS;
    for (int of_workload = 0; of_workload < 2; of_workload++)
        for (int i = 0; i < varying.count && columns->count < most; i++) {
            const Param *row = catalog_find(&all, varying.items[i]);
            if (row && row->stage != STAGE_MEASURE && (row->stage == STAGE_WORKLOAD) == of_workload)
                names_add(columns, varying.items[i]);
        }
    for (int i = 0; i < values.count; i++)
        if (reported_is_headline(&values, values.items[i])) names_add(columns, values.items[i]);
    for (int i = 0; i < varying.count; i++) names_add(columns, varying.items[i]);
    if (*browser->sort) names_add(columns, browser->sort);
    for (int i = 0; i < values.count; i++) names_add(columns, values.items[i]);
}

Status browser_load(Browser *browser, Store *store, int first, int count, Error *error) {
    const int end = MIN(first + count, browser->found.count);
    if (browser->page.count && first >= browser->page_start && end <= browser->page_start + browser->page.count)
        return STATUS_OK;
    browser->page_start = MAX(first - PAGE_MARGIN, 0);
    browser->columns.count = 0;
    run_list_free(&browser->page);
    arena_free(&browser->page_arena);
    const RunIds ids = {MIN(end + PAGE_MARGIN, browser->found.count) - browser->page_start,
                        browser->found.ids + browser->page_start};
    Status status = run_list_load(&browser->page, store, ids, error);
    browser->annotations = ARENA_NEW(&browser->page_arena, Annotation, ids.count);
    if (status == STATUS_OK) status = arena_check(&browser->page_arena, error);
    for (int i = 0; i < ids.count && status == STATUS_OK; i++)
        status = store_annotation(store, ids.ids[i], &browser->page_arena, &browser->annotations[i], error);
    if (status == STATUS_OK)
        choose_columns(browser);
    else
        run_list_free(&browser->page);
    return status;
}

int marked_find(const MarkedRuns *marks, int64_t id) {
    for (int i = 0; i < marks->count; i++)
        if (marks->ids[i] == id) return i;
    return -1;
}

MarkedRuns browser_chosen(const Browser *browser) {
    if (browser->marks.count || !browser->found.count) return browser->marks;
    return (MarkedRuns){1, {browser->found.ids[browser->row]}};
}

int browser_column(const Browser *browser) {
    for (int i = 0; i < browser->columns.count; i++)
        if (strcmp(browser->columns.items[i], browser->column) == 0) return i;
    return 0;
}

void browser_close(Browser *browser) {
    run_list_free(&browser->page);
    arena_free(&browser->page_arena);
    arena_free(&browser->arena);
}
