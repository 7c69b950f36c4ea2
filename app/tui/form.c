// The form: a row for each parameter, grouped by the stage that a change redoes.
#include <string.h>

#include "app/tui/ui.h"
#include "engine/base/numbers.h"
#include "views/text.h"

static const struct {
    const char *heading, *cost;
} STAGES[] = {[STAGE_WORKLOAD] = {"WORKLOAD", "Redoes everything."},
              [STAGE_INDEX] = {"INDEX", "Rebuilds the index."},
              [STAGE_PLAN] = {"SELECT", "Keeps the index."},
              [STAGE_STEP] = {NULL, "Keeps the index."},
              [STAGE_MEASURE] = {"MEASURE", ""}};

static bool is_usual(const Explore *explore, const Param *row) {
    static const char USUAL[] = "keys|task|depth|method|script|bits|fit|budget|eas|rerank|top-k|phase|retained|"
                                "certificate|threshold|backend";
    if (strcmp(row->name, "layer") == 0 && strchr(explore->layers, '|') != strrchr(explore->layers, '|')) return true;
    if (explore_has_model(explore) && param_word_index("depth|sample", row->name) >= 0)
        return explore_value(explore, row->name) != NULL;
    return param_word_index(USUAL, row->name) >= 0 || settings_get(&explore->choice.given, row->name);
}

ParamList form_rows(const Explore *explore) {
    const ParamList all = catalog_for(&explore->settings, explore->choice.kind);
    ParamList rows = {1, {all.rows[0]}}; // the source
    for (int i = 1; i < all.count; i++)
        if (explore->all_rows || is_usual(explore, all.rows[i])) rows.rows[rows.count++] = all.rows[i];
    return rows;
}

// If the selected parameter has gone out of view, the method takes its place.
static int selected_place(const Explore *explore, const ParamList *rows) {
    int place = 0;
    for (int i = 0; i < rows->count; i++) {
        if (strcmp(rows->rows[i]->name, explore->selected) == 0) return i;
        if (strcmp(rows->rows[i]->name, "method") == 0) place = i;
    }
    return place;
}

Param form_selected(const Explore *explore) {
    const ParamList rows = form_rows(explore);
    Param row = {0};
    explore_row(explore, rows.rows[selected_place(explore, &rows)]->name, &row);
    return row;
}

void form_move(Explore *explore, int rows_down) {
    const ParamList rows = form_rows(explore);
    const int place = MAX(MIN(selected_place(explore, &rows) + rows_down, rows.count - 1), 0);
    snprintf(explore->selected, NAME_SIZE, "%s", rows.rows[place]->name);
}

static const char *heading_before(const ParamList *rows, int place) {
    const Stage stage = rows->rows[place]->stage, group = stage == STAGE_STEP ? STAGE_PLAN : stage;
    return place == 0 || rows->rows[place - 1]->stage < group ? STAGES[group].heading : NULL;
}

static int line_of(const ParamList *rows, int place) {
    int line = place;
    for (int i = 0; i <= place; i++) line += heading_before(rows, i) != NULL;
    return line;
}

int form_height(const Explore *explore) {
    const ParamList rows = form_rows(explore);
    return line_of(&rows, rows.count - 1) + 3;
}

static void draw_row(const Explore *explore, const Param *row, Area line, bool selected) {
    const char *value = explore_value(explore, row->name);
    const char *pinned = settings_get(&explore->baseline.params, row->name);
    const bool focused = selected && explore->pane_set.focus == SIDE;
    const bool differs = explore->baseline.id && value && (!pinned || strcmp(value, pinned) != 0);
    const Label text = value ? format_setting(value) : label_of("default");
    const Style style = focused ? CHOSEN : selected ? STRONG : PLAIN;
    area_fill(line, focused ? CHOSEN : PLAIN, ' ');
    const int end = area_print(line, 0, 0, style, "%s %s", selected ? "▸" : " ", row->name);
    const Area rest = area_part(line, (Rect){end + 1, 0, line.width - end - 1, 1});
    if (focused)
        area_text_right(rest, rest.width, 0, style, label_of("‹ %s ›", text.text).text);
    else
        area_text_right(rest, rest.width - 2, 0, differs ? CAUTION : style, text.text);
    if (differs && !focused) area_put(rest, rest.width - 1, 0, CAUTION, '*');
}

void form_draw(Explore *explore, Area area, Area help) {
    const ParamList rows = form_rows(explore);
    const Area inside = area_frame(area, "Parameters", explore->pane_set.focus == SIDE);
    const int selected = selected_place(explore, &rows), lines = line_of(&rows, rows.count - 1) + 1;
    const int line = line_of(&rows, selected), above = heading_before(&rows, selected) != NULL;
    explore->first_line = layout_scroll(explore->first_line, line - above, lines, inside.height);
    explore->first_line = layout_scroll(explore->first_line, line, lines, inside.height);
    for (int i = 0; i < rows.count; i++) {
        const int y = line_of(&rows, i) - explore->first_line;
        if (heading_before(&rows, i)) area_text(inside, 0, y - 1, MUTED, heading_before(&rows, i));
        draw_row(explore, rows.rows[i], area_part(inside, (Rect){0, y, inside.width, 1}), i == selected);
    }
    if (explore->first_line > 0) area_put(area, area.width - 1, 1, ACCENT, L'▲');
    if (explore->first_line + inside.height < lines) area_put(area, area.width - 1, area.height - 2, ACCENT, L'▼');
    area_text_right(area, area.width - 2, area.height - 1, MUTED, explore->all_rows ? " a fewer " : " a all ");
    const Param *row = rows.rows[selected];
    const int x = area_print(help, area_print(help, 0, 0, STRONG, "%s: ", row->name), 0, PLAIN, "%s. ", row->help);
    if (x + text_width(STAGES[row->stage].cost) <= help.width) area_text(help, x, 0, MUTED, STAGES[row->stage].cost);
}
