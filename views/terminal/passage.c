#include "views/terminal/passage.h"

#include <math.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/replay/explain_text.h"
#include "views/runs.h"
#include "views/text.h"

static const double NOTABLE_KL = 0.1;
static const double BAD_KL = 0.5;

static const char END[] = "<end>";
static const Style BRACKETED = {.flags = STYLE_BOLD | STYLE_REVERSE};

// Tokens count from 0, and -1 is none.
typedef struct {
    const char *text;
    const Series *ends; // the byte at which each token ends; may be NULL
    const Series *kl;   // by token; may be NULL
    int bracketed, cursor;
} Passage;

// Where the next glyph goes. Lines above the area have a negative y.
typedef struct {
    Area area;
    int x, y;
    int spare; // cells that a word leaves free at the end of a line, in case it has brackets
} Pen;

static void break_line(Pen *pen) {
    pen->x = 0;
    pen->y++;
}

static void put_glyph(Pen *pen, Style style, uint32_t glyph) {
    if (pen->x > 0 && pen->x + glyph_width(glyph) > pen->area.width) break_line(pen);
    area_put(pen->area, pen->x, pen->y, style, glyph);
    pen->x += glyph_width(glyph);
}

static int word_width(const char *text) {
    int width = 0;
    while (*text && !strchr(" \t\r\n", *text)) width += glyph_width(text_next(&text));
    return width;
}

// Writes the text up to `end`, and breaks lines between words. Returns where it stopped.
static const char *put_text(Pen *pen, Style style, const char *text, const char *end) {
    while (text < end && *text) {
        const char letter = *text;
        const uint32_t glyph = text_next(&text);
        const bool is_blank = letter == ' ' || letter == '\t';
        if (letter == '\n' ||
            (is_blank && pen->x > 0 && pen->x + 1 + word_width(text) + pen->spare > pen->area.width)) {
            if (letter == '\n' && style.paper) put_glyph(pen, style, ' '); // The cursor shows on a line break too.
            break_line(pen);
        } else if (letter != '\r') {
            put_glyph(pen, style, is_blank ? ' ' : glyph);
        }
    }
    return text;
}

static Style token_style(const Passage *passage, int token) {
    if (token == passage->cursor) return CHOSEN;
    if (token == passage->bracketed) return BRACKETED;
    const double kl = passage->kl && token < passage->kl->count ? passage->kl->y[token] : 0;
    if (kl >= BAD_KL) return (Style){.ink = BAD.ink, .flags = STYLE_BOLD | STYLE_UNDERLINE};
    return kl >= NOTABLE_KL ? CAUTION : PLAIN;
}

// Draws from the line `first` on, and returns the line on which the token `sought` ends.
static int flow(Area area, const Passage *passage, int first, int sought) {
    Pen pen = {.area = area, .y = -first, .spare = passage->bracketed >= 0 ? 2 : 0};
    const char *text = passage->text;
    const double length = (double)strlen(text);
    int line = 0;
    for (int token = 0; passage->ends && token < passage->ends->count; token++) {
        const Style style = token_style(passage, token);
        const char *end = passage->text + (size_t)fmax(fmin(passage->ends->y[token], length), 0);
        if (token == passage->bracketed) {
            if (*text == ' ' && text + 1 < end) text = put_text(&pen, PLAIN, text, text + 1);
            put_glyph(&pen, style, '[');
        }
        // The token that ends a reply has no text.
        const bool is_end = token == passage->ends->count - 1 && text >= end;
        if (is_end && (token == passage->bracketed || token == passage->cursor))
            put_text(&pen, style, END, END + strlen(END));
        text = put_text(&pen, style, text, end);
        if (token == passage->bracketed) put_glyph(&pen, style, ']');
        if (token <= sought) line = pen.y + first;
    }
    put_text(&pen, PLAIN, text, text + strlen(text));
    return line;
}

// It scrolls so that the token `sought` is in view, with some lines after it.
static void draw_passage(Area area, const char *heading, const Passage *passage, int sought) {
    area_text(area, 0, 0, ACCENT, heading);
    const Area body = area_part(area, (Rect){0, 1, area.width, area.height - 1});
    const int line = flow(area_part(body, (Rect){0, 0, body.width, 0}), passage, 0, sought);
    flow(body, passage, MAX(line - (body.height - 1) * 2 / 3, 0), sought);
}

bool run_has_text(const Result *run) {
    return settings_get(&run->facts, "continuation") ||
           (settings_get(&run->facts, "reply") && settings_get(&run->facts, "reply_dense"));
}

int run_worst_token(const Result *run) {
    const Series *kl = result_series(run, "kl_by_token");
    int worst = 0;
    for (int token = 0; kl && token < kl->count; token++)
        if (kl->y[token] > kl->y[worst]) worst = token;
    return worst;
}

static Passage passage_of(const Result *run, const char *fact, int bracketed) {
    return (Passage){.text = settings_get(&run->facts, fact),
                     .ends = result_series(run, label_of("%s_ends", fact).text),
                     .bracketed = bracketed,
                     .cursor = -1};
}

void draw_replies(Area area, const Result *run, int cursor) {
    const bool is_reply = !settings_get(&run->facts, "continuation");
    const int differing = settings_int(&run->facts, "first_difference", 0) - 1;
    Passage scored =
        is_reply ? passage_of(run, "reply_dense", differing) : passage_of(run, "continuation", run_worst_token(run));
    scored.kl = result_series(run, "kl_by_token");
    scored.cursor = cursor;
    const int sought = cursor >= 0 ? cursor : scored.bracketed;
    const int height = area.height - (area.height >= 6);
    const Label legend = !is_reply        ? label_of("[ ] has the highest KL; colour shows the rest.")
                         : differing >= 0 ? label_of("[ ] is token %d, the first that differs.", differing + 1)
                         : settings_is(&run->facts, "reply", scored.text) ? label_of("The replies are the same.")
                                                                          : (Label){0};
    area_text(area, 0, height, MUTED, legend.text);
    if (!is_reply) {
        draw_passage(area_part(area, (Rect){0, 0, area.width, height}), "the text that both predict", &scored, sought);
        return;
    }
    const int width = (area.width - 3) / 2;
    const Passage own = passage_of(run, "reply", differing);
    area_fill(area_part(area, (Rect){width + 1, 0, 1, height}), MUTED, L'│');
    draw_passage(area_part(area, (Rect){0, 0, width, height}), "dense", &scored, sought);
    draw_passage(area_part(area, (Rect){width + 3, 0, width, height}),
                 format_setting(run_method(run) ? run_method(run) : "").text, &own, sought);
}

static void put_on_line(Pen *pen, Style style, const char *text, const char *end) {
    while (text < end) {
        const bool is_blank = strchr("\t\r\n", *text) != NULL;
        const uint32_t glyph = text_next(&text);
        area_put(pen->area, pen->x, 0, is_blank ? MUTED : style, is_blank ? L'·' : glyph);
        pen->x += glyph_width(glyph);
    }
}

// One line with the passage's own token in brackets, which starts at the share `place` of the width.
static void draw_context(Area line, const char *passage, Style style, double place) {
    const char *token = passage ? strstr(passage, PASSAGE_MARK) : NULL;
    const char *after = token ? strstr(token + 1, PASSAGE_MARK) : NULL;
    if (!after) return;
    Pen pen = {0};
    put_on_line(&pen, PLAIN, passage, token); // A pen without an area only measures.
    pen = (Pen){.area = line, .x = MIN((int)(line.width * place) - pen.x, 0)};
    put_on_line(&pen, PLAIN, passage, token);
    area_put(line, pen.x++, 0, style, '[');
    put_on_line(&pen, style, token + 1, after);
    area_put(line, pen.x++, 0, style, ']');
    put_on_line(&pen, PLAIN, after + 1, after + strlen(after));
}

void draw_missed_keys(Area area, const Result *explanation, int cursor) {
    enum { MASS_WIDTH = 6, TOP = 4 };
    const Series *missed = result_series(explanation, "missed_keys");
    area_text(area, 0, 0, ACCENT, "the query's token");
    draw_context(area_part(area, (Rect){0, 1, area.width, 1}), settings_get(&explanation->facts, "query_text"), STRONG,
                 0.7);
    area_text(area, 0, TOP - 1, ACCENT, missed->count ? "mass  the keys that it missed" : "It missed no key.");
    for (int i = 0; i < missed->count; i++) {
        area_print(area, 0, TOP + i, STRONG, "%.3f", missed->y[i]);
        draw_context(area_part(area, (Rect){MASS_WIDTH, TOP + i, area.width - MASS_WIDTH, 1}),
                     settings_get(&explanation->facts, label_of("missed_%d", i).text), i == cursor ? CHOSEN : BRACKETED,
                     0.4);
    }
}
