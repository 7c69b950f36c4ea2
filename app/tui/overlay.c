#include "app/tui/overlay.h"

#include <string.h>

#include "app/tui/ui.h"
#include "engine/base/numbers.h"
#include "views/command_line.h"
#include "views/text.h"

enum { HELP_COLUMN = 70 };

Status overlay_show_help(Ui *ui) {
    ui->overlay.kind = OVERLAY_HELP;
    ui->overlay.first = 0;
    return STATUS_OK;
}

void overlay_show_command(Overlay *overlay, const Settings *settings) {
    *overlay = (Overlay){.kind = OVERLAY_COMMAND, .command = *settings};
}

void overlay_key(Overlay *overlay, const char *key) {
    if (param_word_index("j|Down", key) >= 0)
        overlay->first++;
    else if (param_word_index("k|Up", key) >= 0)
        overlay->first--;
    else if (param_word_index("PgDn|Space|PgUp", key) >= 0)
        overlay->first += strcmp(key, "PgUp") == 0 ? -10 : 10;
    else
        overlay->kind = OVERLAY_NONE;
}

// A blank line between tables is a NULL.
static int list_actions(const Ui *ui, const Action **lines, int most) {
    const Action *tables[MOST_TABLES];
    const int table_count = action_tables(ui, tables);
    int count = 0;
    for (int i = 0; i < table_count; i++) {
        if (i && count < most) lines[count++] = NULL;
        for (const Action *action = tables[i]; action->name && count < most; action++)
            if (action_named(ui, action->name) == action) lines[count++] = action;
    }
    return count;
}

static void draw_help(Ui *ui, Area body) {
    const Action *lines[96];
    const int count = list_actions(ui, lines, COUNT_OF(lines));
    const Area inside = area_frame(body, label_of("Keys of %s, and their names for ':'", ui->view->title).text, true);
    const int columns = count > inside.height && inside.width >= 112 ? 2 : 1, rows = CEIL_DIV(count, columns);
    const int width = MIN(inside.width / columns, HELP_COLUMN);
    ui->overlay.first = MAX(MIN(ui->overlay.first, rows - inside.height), 0);
    for (int i = 0; i < count; i++) {
        if (!lines[i]) continue;
        const Area line =
            area_part(inside, (Rect){i / rows * width, i % rows - ui->overlay.first, width - (columns > 1 ? 3 : 1), 1});
        Label keys = label_of("%s", lines[i]->keys ? lines[i]->keys : "");
        for (char *bar = NULL; (bar = strchr(keys.text, '|'));) *bar = ' ';
        area_text(line, 0, 0, ACCENT, keys.text);
        const int end = area_text(line, 10, 0, PLAIN, lines[i]->help);
        if (end + text_width(lines[i]->name) < line.width) area_text_right(line, line.width, 0, MUTED, lines[i]->name);
    }
    if (ui->overlay.first + inside.height < rows)
        area_text_right(body, body.width - 2, body.height - 1, ACCENT, " ↓ more ");
}

// Without a frame and with continued lines, so that it can be selected and pasted.
static void draw_command(Ui *ui, Area body) {
    SCOPED_ARENA(arena);
    const char *text = command_line(&ui->overlay.command, &arena);
    area_text(body, 0, 1, MUTED, "# This repeats the run. Parameters at their defaults are left out.");
    for (int y = 2; text && *text; y++) {
        const int length = command_line_break(text, body.width - 2);
        area_print(body, 0, y, PLAIN, "%.*s%s", length, text, text[length] ? "\\" : "");
        text += length;
    }
}

void overlay_draw(Ui *ui, Area body) {
    if (ui->overlay.kind == OVERLAY_HELP)
        draw_help(ui, body);
    else
        draw_command(ui, body);
}
