// What the keys do in Runs.
#include <inttypes.h>
#include <string.h>

#include "app/tui/ui.h"
#include "engine/base/numbers.h"

static Status move(Ui *ui) {
    Browser *browser = &ui->browser;
    browser->row = (int)MAX(MIN((int64_t)browser->row + ui->amount, browser->found.count - 1), 0);
    return STATUS_OK;
}

static Status move_across(Ui *ui) {
    Browser *browser = &ui->browser;
    const int place = browser_column(browser) + ui->amount;
    if (place >= 0 && place < browser->columns.count)
        snprintf(browser->column, NAME_SIZE, "%s", browser->columns.items[place]);
    return STATUS_OK;
}

static Status search_from_top(Ui *ui) {
    ui->browser.row = 0;
    return browser_search(ui);
}

static Status sort(Ui *ui) {
    Browser *browser = &ui->browser;
    const Label name = label_of("%s", *browser->column ? browser->column : "id");
    if (strcmp(name.text, "tag") == 0)
        return FAIL(&ui->error, STATUS_BAD_INPUT, "tags have no order; filter by tag=NAME");
    const bool again = strcmp(*browser->sort ? browser->sort : "id", name.text) == 0;
    browser->ascending = again ? !browser->ascending : metric_or_plain(name.text).better <= 0;
    snprintf(browser->sort, NAME_SIZE, "%s", name.text);
    return search_from_top(ui);
}

static void offer_names(const Ui *ui, LineEditor *editor) {
    const char *space = strrchr(editor->text, ' ');
    const int before = space ? (int)(space + 1 - editor->text) : 0;
    Names names = ui->browser.columns;
    names_add(&names, "tag");
    for (int i = 0; i < names.count && !editor->suggested && editor->text[before]; i++)
        line_editor_offer(editor, label_of("%.*s%s", before, editor->text, names.items[i]).text, NULL);
}

static Status ask_filter(Ui *ui, LineEditor *editor) {
    editor->label = label_of("filter");
    editor->help = "as in: bits=32,64 mass>0.9 source~smol tag=final. Nothing shows every run";
    editor->complete = offer_names;
    line_editor_suggest(editor, ui->browser.filter);
    return STATUS_OK;
}

static Status filter(Ui *ui) {
    char before[PATH_MAX];
    memcpy(before, ui->browser.filter, PATH_MAX);
    snprintf(ui->browser.filter, PATH_MAX, "%s", ui->argument);
    const Status status = search_from_top(ui);
    if (status != STATUS_OK) memcpy(ui->browser.filter, before, PATH_MAX);
    return status;
}

static Status fold(Ui *ui) {
    ui->browser.hiding = (ui->browser.hiding + 1) % HIDING_COUNT;
    return browser_search(ui);
}

static Status check_any(Ui *ui) {
    return ui->browser.found.count ? STATUS_OK : FAIL(&ui->error, STATUS_BAD_INPUT, "there is no run here");
}

static Status mark(Ui *ui) {
    TRY(check_any(ui));
    MarkedRuns *marks = &ui->browser.marks;
    const int64_t id = ui->browser.found.ids[ui->browser.row];
    const int place = marked_find(marks, id);
    if (place >= 0)
        memmove(marks->ids + place, marks->ids + place + 1, (size_t)(--marks->count - place) * sizeof id);
    else if (marks->count == MOST_MARKED)
        return FAIL(&ui->error, STATUS_BAD_INPUT, "at most %d runs can be marked; U unmarks them all", MOST_MARKED);
    else
        marks->ids[marks->count++] = id;
    return move(ui);
}

static Status unmark(Ui *ui) {
    ui->browser.marks.count = 0;
    return STATUS_OK;
}

static Status open_chosen(Ui *ui) {
    TRY(check_any(ui));
    return ui_show(ui, &COMPARE_VIEW);
}

static Status load_current(Ui *ui, Result *run) {
    TRY(check_any(ui));
    return store_load(ui->store, ui->browser.found.ids[ui->browser.row], run, &ui->error);
}

static Status explore_from(Ui *ui) {
    SCOPED_RESULT(run);
    TRY(load_current(ui, &run));
    TRY(explore_repeat(&ui->explore, &run.params, &ui->error));
    TRY(explore_refresh(ui));
    return ui_show(ui, &EXPLORE_VIEW);
}

static Status pin(Ui *ui) {
    TRY(load_current(ui, &ui->explore.baseline));
    ui_say(ui, GOOD, "Explore now compares with #%" PRId64, ui->explore.baseline.id);
    return explore_refresh(ui);
}

static Status show_command(Ui *ui) {
    SCOPED_RESULT(run);
    TRY(load_current(ui, &run));
    overlay_show_command(&ui->overlay, &run.params);
    return STATUS_OK;
}

static Status ask_tag(Ui *ui, LineEditor *editor) {
    editor->label = label_of(ui->amount ? "add the tag" : "remove the tag");
    return check_any(ui);
}

static Status tag(Ui *ui) {
    MarkedRuns runs = browser_chosen(&ui->browser);
    TRY(store_tag(ui->store, (RunIds){runs.count, runs.ids}, ui->argument, ui->amount, &ui->error));
    return browser_search(ui);
}

static Status ask_note(Ui *ui, LineEditor *editor) {
    SCOPED_ARENA(arena);
    Annotation annotation;
    TRY(check_any(ui));
    TRY(store_annotation(ui->store, ui->browser.found.ids[ui->browser.row], &arena, &annotation, &ui->error));
    editor->label = label_of("note");
    line_editor_suggest(editor, annotation.note);
    editor->suggested = false; // typing adds to it
    return STATUS_OK;
}

static Status note(Ui *ui) {
    TRY(check_any(ui));
    TRY(store_note(ui->store, (RunIds){1, &ui->browser.found.ids[ui->browser.row]}, ui->argument, &ui->error));
    return browser_search(ui);
}

static Status delete_chosen(Ui *ui) {
    Browser *browser = &ui->browser;
    MarkedRuns runs = browser_chosen(browser);
    TRY(check_any(ui));
    TRY(store_delete(ui->store, (RunIds){runs.count, runs.ids}, true, &ui->error));
    if (browser->deletion_count == MOST_DELETIONS)
        memmove(browser->deletions, browser->deletions + 1, (size_t)--browser->deletion_count * sizeof(MarkedRuns));
    browser->deletions[browser->deletion_count++] = runs;
    browser->marks.count = 0;
    ui_say(ui, CAUTION, "deleted %d run%s; u undoes that", runs.count, runs.count == 1 ? "" : "s");
    return browser_search(ui);
}

static Status restore(Ui *ui) {
    Browser *browser = &ui->browser;
    if (!browser->deletion_count) return FAIL(&ui->error, STATUS_BAD_INPUT, "there is no deletion to undo");
    MarkedRuns *runs = &browser->deletions[browser->deletion_count - 1];
    TRY(store_delete(ui->store, (RunIds){runs->count, runs->ids}, false, &ui->error));
    browser->deletion_count--;
    ui_say(ui, GOOD, "restored %d run%s", runs->count, runs->count == 1 ? "" : "s");
    return browser_search(ui);
}

static Status export_runs(Ui *ui) {
    enum { MOST_EXPORTED = 2000 };
    Browser *browser = &ui->browser;
    const RunIds ids = browser->marks.count ? (RunIds){browser->marks.count, browser->marks.ids} : browser->found;
    TRY(check_any(ui));
    if (ids.count > MOST_EXPORTED)
        return FAIL(&ui->error, STATUS_BAD_INPUT, "that is over %d runs: filter them, or use 'keysieve export table'",
                    MOST_EXPORTED);
    SCOPED_RUN_LIST(runs);
    SCOPED_TABLE(table);
    TRY(run_list_load(&runs, ui->store, ids, &ui->error));
    TRY(table_of_runs(RUNS_OF(runs), !strstr(ui->argument, ".csv"), &table, &ui->error));
    return export_as_table(ui, &table);
}

static const Action ACTIONS[] = {
    {"view", "Enter", "view the run, or compare the marked ones", open_chosen, .hint = "Enter view"},
    {"mark", "Space", "mark the run, or unmark it", mark, 1, "Space mark"},
    {"unmark", "U", "unmark every run", unmark},
    {"filter", "/", "show only the runs that match", filter, .hint = "/ filter", .ask = ask_filter},
    {"sort", "s", "sort by the column, or reverse the order", sort, .hint = "s sort"},
    {"right", "l|Right", "select the next column", move_across, 1, "←→ column"},
    {"left", "h|Left", "select the previous column", move_across, -1},
    {"repeat", "x", "explore from this run's settings", explore_from, .hint = "x explore"},
    {"tag", "t", "tag the marked runs, or this one", tag, true, "t tag", ask_tag},
    {"untag", "T", "take a tag off them", tag, false, .ask = ask_tag},
    {"note", "n", "write a note on this run", note, .hint = "n note", .ask = ask_note},
    {"delete", "d|Delete", "delete the marked runs, or this one", delete_chosen, .hint = "d delete"},
    {"undo", "u", "bring back the runs deleted last", restore},
    {"export", "e", "export the marked runs, or all, as a table", export_runs, .hint = "e export",
     .ask = ask_table_file},
    {"fold", "f", "fold more or less of the exploration away", fold},
    {"baseline", "b", "make this run Explore's baseline", pin},
    {"command", "c", "show the command line for this run", show_command},
    {"down", "j|Down", "go to the next run", move, 1},
    {"up", "k|Up", "go to the previous run", move, -1},
    {"page-down", "PgDn", "go 20 runs down", move, 20},
    {"page-up", "PgUp", "go 20 runs up", move, -20},
    {"top", "g|Home", "go to the first run", move, -INT32_MAX},
    {"bottom", "G|End", "go to the last run", move, INT32_MAX},
    {0},
};

const View BROWSER_VIEW = {
    .title = "Runs",
    .actions = ACTIONS,
    .draw = browser_draw,
    .enter = browser_search,
    .parent = &EXPLORE_VIEW,
};
