#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "app/tui/ui.h"
#include "engine/base/numbers.h"
#include "views/terminal/passage.h"
#include "views/text.h"

enum { WIDEST_COLUMN = 28, MARGIN = 3, GAP = 2, FIXED_COLUMNS = 3, REPLY_HEIGHT = 6 };

static Label field_text(const Browser *browser, int index, const char *name) {
    const Result *run = browser->page.items[index];
    const char *text = strcmp(name, "method") == 0 ? run_method(run) : run_text(run, name);
    if (strcmp(name, "id") == 0) return label_of("%" PRId64, run->id);
    if (strcmp(name, "tag") == 0) return label_of("%s", browser->annotations[index].tags);
    if (strcmp(name, "method") == 0 && text && run_text(run, "failure")) return label_of("%s (failed)", text);
    return text ? format_setting(text) : format_value(metric_or_plain(name).unit, result_number(run, name));
}

// Columns go by the names that filters take.
static Label heading(const Browser *browser, const char *name) {
    const bool sorted = strcmp(*browser->sort ? browser->sort : "id", name) == 0;
    return label_of("%s%s", name, !sorted ? "" : browser->ascending ? " ▲" : " ▼");
}

static int column_width(const Browser *browser, const char *name) {
    int width = text_width(heading(browser, name).text);
    for (int i = 0; i < browser->page.count; i++) width = MAX(width, text_width(field_text(browser, i, name).text));
    return MIN(width, WIDEST_COLUMN);
}

static void draw_field(Area column, int y, Style style, const char *name, const char *text) {
    if (param_word_index("source|method|tag|device", name) >= 0)
        area_text(column, 0, y, style, text);
    else
        area_text_right(column, column.width, y, style, text);
}

static void draw_column(const Browser *browser, Area column, int place) {
    const char *name = browser->columns.items[place];
    const Style title = place == browser_column(browser) ? (Style){ACCENT.ink, 0, STYLE_BOLD | STYLE_UNDERLINE} : MUTED;
    const Style usual = strcmp(name, "tag") == 0 ? CAUTION : metric_is_headline(name) ? STRONG : PLAIN;
    draw_field(column, 0, title, name, heading(browser, name).text);
    for (int y = 1, row = browser->first_row; y < column.height && row < browser->found.count; y++, row++)
        draw_field(column, y, row == browser->row ? CHOSEN : usual, name,
                   field_text(browser, row - browser->page_start, name).text);
}

// Moves the main result to the left of as many parameters as it takes to show it without scrolling.
static void promote_headline(Browser *browser, int width) {
    const char **names = browser->columns.items;
    const bool has_kl = names_have(&browser->columns, "kl");
    int place = 0;
    int end = MARGIN;
    for (; place < browser->columns.count; place++) {
        end += column_width(browser, names[place]) + (place ? GAP : 0);
        if (has_kl ? strcmp(names[place], "kl") == 0 : metric_is_headline(names[place])) break;
    }
    for (; place < browser->columns.count && place > FIXED_COLUMNS && end > width; place--) {
        const char *passed = names[place - 1];
        end -= column_width(browser, passed) + GAP;
        names[place - 1] = names[place];
        names[place] = passed;
    }
}

// The first column stays in view, and the others scroll to show the selected one. True if some are left to the right.
static bool draw_columns(Browser *browser, Area table) {
    int widths[MOST_NAMES] = {0};
    promote_headline(browser, table.width);
    for (int i = 0; i < browser->columns.count; i++) widths[i] = column_width(browser, browser->columns.items[i]);
    const int selected = browser_column(browser);
    int first = selected, free_width = table.width - MARGIN - widths[0] - GAP - widths[selected];
    while (first > MAX(browser->first_column, 1) && free_width >= widths[first - 1] + GAP)
        free_width -= widths[--first] + GAP;
    browser->first_column = MAX(first, 1);
    for (int i = 0, x = MARGIN; i < browser->columns.count;
         x += widths[i] + GAP, i = i ? i + 1 : browser->first_column) {
        if (x + widths[i] > table.width && i > selected) return true;
        draw_column(browser, area_part(table, (Rect){x, 0, widths[i], table.height}), i);
    }
    return false;
}

static void describe_run(const Browser *browser, Area help) {
    const int index = browser->row - browser->page_start;
    const Result *run = browser->page.items[index];
    char text[512], date[32];
    struct tm parts;
    strftime(date, sizeof date, "%Y-%m-%d %H:%M",
             localtime_r(&(time_t){run->created}, &parts) ? &parts : &(struct tm){0});
    runs_describe((Runs){1, &run}, false, text, sizeof text);
    const char *failure = settings_get(&run->facts, "failure");
    int x = failure ? area_print(help, 0, 0, BAD, "failed: %s  ", failure) : 0;
    x = area_print(help, x, 0, CAUTION, "%s%s", browser->annotations[index].note,
                   *browser->annotations[index].note ? "  " : "");
    area_print(help, area_text(help, x, 0, PLAIN, text), 0, MUTED, "  %s", date);
}

static void draw_table(Ui *ui, Area body, Area help) {
    static const char *const HIDINGS[] = {"Explore's cells and points are folded", "all exploration is folded",
                                          "nothing is folded"};
    Browser *browser = &ui->browser;
    char title[256] = "";
    text_append(title, sizeof title, "%s run%s", format_value(UNIT_COUNT, browser->found.count).text,
                browser->found.count == 1 ? "" : "s");
    if (*browser->filter) text_append(title, sizeof title, " with %.100s", browser->filter);
    if (browser->marks.count) text_append(title, sizeof title, ", %d marked", browser->marks.count);
    const Area table = area_frame(body, title, true);
    area_text_right(body, body.width - 2, body.height - 1, MUTED, label_of(" f: %s ", HIDINGS[browser->hiding]).text);
    const int height = MAX(table.height - 1, 1);
    browser->first_row = layout_scroll(browser->first_row, browser->row, browser->found.count, height);
    if (!browser->found.count) {
        area_paragraph(table, 1, MUTED,
                       *browser->filter ? "No run matches. / changes the filter." : "No runs to show yet.");
        return;
    }
    if (browser_load(browser, ui->store, browser->first_row, height, &ui->error) != STATUS_OK) {
        area_paragraph(table, 1, BAD, ui->error.message);
        return;
    }
    for (int y = 1, row = browser->first_row; y <= height && row < browser->found.count; y++, row++) {
        const bool current = row == browser->row, marked = marked_find(&browser->marks, browser->found.ids[row]) >= 0;
        if (current) area_fill(area_part(table, (Rect){0, y, table.width, 1}), CHOSEN, ' ');
        area_print(table, 0, y, current ? CHOSEN : ACCENT, "%s%s", current ? "▸" : " ", marked ? "◆" : " ");
    }
    if (draw_columns(browser, table)) area_put(body, body.width - 1, 1, ACCENT, L'›');
    if (browser->first_column > 1) area_put(body, 0, 1, ACCENT, L'‹');
    describe_run(browser, help);
}

// NULL if it is not loaded.
static const Result *current_run(const Browser *browser) {
    const int index = browser->row - browser->page_start;
    return browser->found.count && index >= 0 && index < browser->page.count ? browser->page.items[index] : NULL;
}

// The replies of the run under the cursor stand below the table.
void browser_draw(Ui *ui, Area body, Area help) {
    Browser *browser = &ui->browser;
    const int height = MAX(REPLY_HEIGHT, body.height / 4);
    if (browser->found.count)
        browser_load(browser, ui->store, browser->row, 1, &ui->error); // The table reports a failure.
    const bool shows_text = current_run(browser) && run_has_text(current_run(browser)) && body.height >= 2 * height;
    draw_table(ui, area_part(body, (Rect){0, 0, body.width, body.height - shows_text * height}), help);
    const Result *run = current_run(browser);
    if (!shows_text || !run) return;
    const Area below = area_part(body, (Rect){0, body.height - height, body.width, height});
    draw_replies(area_frame(below, run_text(run, "reply") ? "Replies" : "Scored tokens", false), run, -1);
}
