#include "app/tui/line_editor.h"

#include <string.h>

#include "app/tui/layout.h"
#include "engine/base/numbers.h"
#include "views/text.h"

static void set_text(LineEditor *editor, const char *text, int length) {
    editor->cursor = MIN(length, PATH_MAX - 1);
    memmove(editor->text, text, (size_t)editor->cursor);
    editor->text[editor->cursor] = '\0';
}

void line_editor_suggest(LineEditor *editor, const char *text) {
    set_text(editor, text, (int)strlen(text));
    editor->suggested = *text;
}

void line_editor_refresh(LineEditor *editor, const Ui *ui) {
    arena_free(&editor->arena);
    editor->offer_count = 0;
    editor->picked = -1;
    if (editor->complete) editor->complete(ui, editor);
}

static void erase(LineEditor *editor, int from, int to) {
    memmove(editor->text + from, editor->text + to, strlen(editor->text + to) + 1);
    editor->cursor = from;
}

static void insert(LineEditor *editor, char byte) {
    char *place = editor->text + editor->cursor;
    if (strlen(editor->text) + 1 == sizeof editor->text) return;
    memmove(place + 1, place, strlen(place) + 1);
    *place = byte;
    editor->cursor++;
}

// The start of the character before (-1) or after (1) the cursor.
static int neighbour(const LineEditor *editor, int direction) {
    const int end = direction < 0 ? 0 : (int)strlen(editor->text);
    int place = editor->cursor;
    if (place != end) place += direction;
    while (place != end && (editor->text[place] & 0xC0) == 0x80) place += direction;
    return place;
}

static int word_start(const LineEditor *editor) {
    int place = neighbour(editor, -1);
    while (place > 0 && !strchr(" /", editor->text[place - 1])) place--;
    return place;
}

static void pick(LineEditor *editor, int direction) {
    const int count = editor->offer_count;
    if (count)
        editor->picked =
            editor->picked < 0 ? (direction > 0 ? 0 : count - 1) : (editor->picked + direction + count) % count;
}

// Types what all the offers share, or if that is nothing new, picks the next of them. True if the text changed.
static bool complete(LineEditor *editor) {
    if (!editor->offer_count) return false;
    const char *first = editor->offers[0].text;
    int shared = (int)strlen(first);
    for (int i = 1; i < editor->offer_count; i++)
        while (strncmp(first, editor->offers[i].text, (size_t)shared) != 0) shared--;
    if (editor->suggested || shared <= (int)strlen(editor->text)) {
        pick(editor, 1);
        return false;
    }
    set_text(editor, first, shared);
    return true;
}

static bool edit(LineEditor *editor, const char *key) {
    const bool is_text = !key[1] || strcmp(key, "Space") == 0;
    if (is_text && editor->suggested) set_text(editor, "", 0);
    if (is_text)
        insert(editor, key[1] ? ' ' : key[0]);
    else if (strcmp(key, "Backspace") == 0)
        erase(editor, neighbour(editor, -1), editor->cursor);
    else if (strcmp(key, "Delete") == 0)
        erase(editor, editor->cursor, neighbour(editor, 1));
    else if (strcmp(key, "Ctrl-U") == 0)
        erase(editor, 0, editor->cursor);
    else if (strcmp(key, "Ctrl-W") == 0)
        erase(editor, word_start(editor), editor->cursor);
    else if (strcmp(key, "Left") == 0)
        editor->cursor = neighbour(editor, -1);
    else if (strcmp(key, "Right") == 0)
        editor->cursor = neighbour(editor, 1);
    else if (strcmp(key, "Home") == 0 || strcmp(key, "Ctrl-A") == 0)
        editor->cursor = 0;
    else if (strcmp(key, "End") == 0 || strcmp(key, "Ctrl-E") == 0)
        editor->cursor = (int)strlen(editor->text);
    else
        return false;
    return true;
}

bool line_editor_key(LineEditor *editor, const Ui *ui, const char *key) {
    const bool entered = strcmp(key, "Enter") == 0;
    bool changed = false;
    if (strcmp(key, "Down") == 0) {
        pick(editor, 1);
    } else if (strcmp(key, "Up") == 0 || strcmp(key, "Shift-Tab") == 0) {
        pick(editor, -1);
    } else if (strcmp(key, "Tab") == 0) {
        changed = complete(editor);
    } else if (editor->picked >= 0 && (entered || strcmp(key, "Right") == 0)) {
        const char *offer = editor->offers[editor->picked].text;
        set_text(editor, offer, (int)strlen(offer));
        // A folder or an unfinished filter is a step on the way; a second Enter takes it as it is.
        if (entered && !strchr("/=", offer[strlen(offer) - 1])) return true;
        changed = true;
    } else if (entered) {
        return true;
    } else {
        changed = edit(editor, key);
    }
    if (changed) {
        editor->suggested = false;
        line_editor_refresh(editor, ui);
    }
    return false;
}

static void draw_offers(const LineEditor *editor, Area above) {
    const int height = MIN(editor->offer_count, MIN(12, above.height - 2));
    int widest = 0, widest_note = 0;
    for (int i = 0; i < editor->offer_count; i++) {
        widest = MAX(widest, text_width(editor->offers[i].text));
        if (editor->offers[i].note) widest_note = MAX(widest_note, text_width(editor->offers[i].note) + 2);
    }
    if (height <= 0) return;
    const Label title = height < editor->offer_count ? label_of("↑↓ %d choices", editor->offer_count) : label_of("↑↓");
    const Rect box = {0, above.height - height - 2, MAX(widest + widest_note, 16) + 6, height + 2};
    const Area inside = area_frame(area_part(above, box), title.text, true);
    const int first = layout_scroll(0, MAX(editor->picked, 0), editor->offer_count, height);
    for (int y = 0; y < height; y++) {
        const bool picked = first + y == editor->picked;
        area_print(inside, 0, y, picked ? CHOSEN : PLAIN, "%s %s", picked ? "▸" : " ", editor->offers[first + y].text);
        if (editor->offers[first + y].note) area_text(inside, widest + 4, y, MUTED, editor->offers[first + y].note);
    }
}

void line_editor_draw(const LineEditor *editor, Area line, Area above) {
    draw_offers(editor, above);
    const int start = area_print(line, 1, 0, ACCENT, "%s: ", editor->label.text);
    const char *shown = editor->text, *cursor = editor->text + editor->cursor;
    int before = text_width(shown) - text_width(cursor);
    while (shown < cursor && start + before >= line.width - 1) before -= glyph_width(text_next(&shown));
    area_text(line, start, 0, editor->suggested ? (Style){.flags = STYLE_UNDERLINE} : PLAIN, shown);
    Cell *cell = area_cell(line, start + before, 0);
    if (cell) cell->style.flags |= STYLE_REVERSE;
}

void line_editor_close(LineEditor *editor) {
    arena_free(&editor->arena);
    memset(editor, 0, sizeof *editor);
}
