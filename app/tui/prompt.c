#include "app/tui/prompt.h"

#include <string.h>

#include "app/tui/layout.h"
#include "engine/base/numbers.h"
#include "views/text.h"

static void set_text(Prompt *prompt, const char *text, int length) {
    prompt->cursor = MIN(length, PATH_MAX - 1);
    memmove(prompt->text, text, (size_t)prompt->cursor);
    prompt->text[prompt->cursor] = '\0';
}

void prompt_suggest(Prompt *prompt, const char *text) {
    set_text(prompt, text, (int)strlen(text));
    prompt->suggested = *text;
}

void prompt_refresh(Prompt *prompt, const Ui *ui) {
    arena_free(&prompt->arena);
    prompt->offer_count = 0;
    prompt->picked = -1;
    if (prompt->complete) prompt->complete(ui, prompt);
}

static void erase(Prompt *prompt, int from, int to) {
    memmove(prompt->text + from, prompt->text + to, strlen(prompt->text + to) + 1);
    prompt->cursor = from;
}

static void insert(Prompt *prompt, char byte) {
    char *place = prompt->text + prompt->cursor;
    if (strlen(prompt->text) + 1 == sizeof prompt->text) return;
    memmove(place + 1, place, strlen(place) + 1);
    *place = byte;
    prompt->cursor++;
}

// The start of the character before (-1) or after (1) the cursor.
static int neighbour(const Prompt *prompt, int direction) {
    const int end = direction < 0 ? 0 : (int)strlen(prompt->text);
    int place = prompt->cursor;
    if (place != end) place += direction;
    while (place != end && (prompt->text[place] & 0xC0) == 0x80) place += direction;
    return place;
}

static int word_start(const Prompt *prompt) {
    int place = neighbour(prompt, -1);
    while (place > 0 && !strchr(" /", prompt->text[place - 1])) place--;
    return place;
}

static void pick(Prompt *prompt, int direction) {
    const int count = prompt->offer_count;
    if (count)
        prompt->picked =
            prompt->picked < 0 ? (direction > 0 ? 0 : count - 1) : (prompt->picked + direction + count) % count;
}

// Types what all the offers share, or if that is nothing new, picks the next of them. True if the text changed.
static bool complete(Prompt *prompt) {
    if (!prompt->offer_count) return false;
    const char *first = prompt->offers[0].text;
    int shared = (int)strlen(first);
    for (int i = 1; i < prompt->offer_count; i++)
        while (strncmp(first, prompt->offers[i].text, (size_t)shared) != 0) shared--;
    if (prompt->suggested || shared <= (int)strlen(prompt->text)) {
        pick(prompt, 1);
        return false;
    }
    set_text(prompt, first, shared);
    return true;
}

static bool edit(Prompt *prompt, const char *key) {
    const bool is_text = !key[1] || strcmp(key, "Space") == 0;
    if (is_text && prompt->suggested) set_text(prompt, "", 0);
    if (is_text)
        insert(prompt, key[1] ? ' ' : key[0]);
    else if (strcmp(key, "Backspace") == 0)
        erase(prompt, neighbour(prompt, -1), prompt->cursor);
    else if (strcmp(key, "Delete") == 0)
        erase(prompt, prompt->cursor, neighbour(prompt, 1));
    else if (strcmp(key, "Ctrl-U") == 0)
        erase(prompt, 0, prompt->cursor);
    else if (strcmp(key, "Ctrl-W") == 0)
        erase(prompt, word_start(prompt), prompt->cursor);
    else if (strcmp(key, "Left") == 0)
        prompt->cursor = neighbour(prompt, -1);
    else if (strcmp(key, "Right") == 0)
        prompt->cursor = neighbour(prompt, 1);
    else if (strcmp(key, "Home") == 0 || strcmp(key, "Ctrl-A") == 0)
        prompt->cursor = 0;
    else if (strcmp(key, "End") == 0 || strcmp(key, "Ctrl-E") == 0)
        prompt->cursor = (int)strlen(prompt->text);
    else
        return false;
    return true;
}

bool prompt_key(Prompt *prompt, const Ui *ui, const char *key) {
    const bool entered = strcmp(key, "Enter") == 0;
    bool changed = false;
    if (strcmp(key, "Down") == 0) {
        pick(prompt, 1);
    } else if (strcmp(key, "Up") == 0 || strcmp(key, "Shift-Tab") == 0) {
        pick(prompt, -1);
    } else if (strcmp(key, "Tab") == 0) {
        changed = complete(prompt);
    } else if (prompt->picked >= 0 && (entered || strcmp(key, "Right") == 0)) {
        const char *offer = prompt->offers[prompt->picked].text;
        set_text(prompt, offer, (int)strlen(offer));
        // A folder or an unfinished filter is a step on the way; a second Enter takes it as it is.
        if (entered && !strchr("/=", offer[strlen(offer) - 1])) return true;
        changed = true;
    } else if (entered) {
        return true;
    } else {
        changed = edit(prompt, key);
    }
    if (changed) {
        prompt->suggested = false;
        prompt_refresh(prompt, ui);
    }
    return false;
}

static void draw_offers(const Prompt *prompt, Area above) {
    const int height = MIN(prompt->offer_count, MIN(12, above.height - 2));
    int widest = 0, widest_note = 0;
    for (int i = 0; i < prompt->offer_count; i++) {
        widest = MAX(widest, text_width(prompt->offers[i].text));
        if (prompt->offers[i].note) widest_note = MAX(widest_note, text_width(prompt->offers[i].note) + 2);
    }
    if (height <= 0) return;
    const Label title = height < prompt->offer_count ? label_of("↑↓ %d choices", prompt->offer_count) : label_of("↑↓");
    const Rect box = {0, above.height - height - 2, MAX(widest + widest_note, 16) + 6, height + 2};
    const Area inside = area_frame(area_part(above, box), title.text, true);
    const int first = layout_scroll(0, MAX(prompt->picked, 0), prompt->offer_count, height);
    for (int y = 0; y < height; y++) {
        const bool picked = first + y == prompt->picked;
        area_print(inside, 0, y, picked ? CHOSEN : PLAIN, "%s %s", picked ? "▸" : " ", prompt->offers[first + y].text);
        if (prompt->offers[first + y].note) area_text(inside, widest + 4, y, MUTED, prompt->offers[first + y].note);
    }
}

void prompt_draw(const Prompt *prompt, Area line, Area above) {
    draw_offers(prompt, above);
    const int start = area_print(line, 1, 0, ACCENT, "%s: ", prompt->label.text);
    const char *shown = prompt->text, *cursor = prompt->text + prompt->cursor;
    int before = text_width(shown) - text_width(cursor);
    while (shown < cursor && start + before >= line.width - 1) before -= glyph_width(text_next(&shown));
    area_text(line, start, 0, prompt->suggested ? (Style){.flags = STYLE_UNDERLINE} : PLAIN, shown);
    Cell *cell = area_cell(line, start + before, 0);
    if (cell) cell->style.flags |= STYLE_REVERSE;
}

void prompt_close(Prompt *prompt) {
    arena_free(&prompt->arena);
    memset(prompt, 0, sizeof *prompt);
}
