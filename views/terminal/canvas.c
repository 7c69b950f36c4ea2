#include "views/terminal/canvas.h"

#include <langinfo.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "engine/base/numbers.h"
#include "views/text.h"

Look look_for(bool has_256_colours) {
    const char *no_colour = getenv("NO_COLOR");
    return (Look){.unicode = strcmp(nl_langinfo(CODESET), "UTF-8") == 0,
                  .colour = has_256_colours && !(no_colour && *no_colour)};
}

Status canvas_reset(Canvas *canvas, int width, int height, Look look, Error *error) {
    canvas_free(canvas);
    canvas->cells = ARENA_NEW(&canvas->arena, Cell, (size_t)width * height);
    TRY(arena_check(&canvas->arena, error));
    canvas->width = width;
    canvas->height = height;
    canvas->look = look;
    for (int i = 0; i < width * height; i++) canvas->cells[i].glyph = ' ';
    return STATUS_OK;
}

void canvas_free(Canvas *canvas) {
    arena_free(&canvas->arena);
    *canvas = (Canvas){0};
}

Area canvas_area(Canvas *canvas) {
    return (Area){.canvas = canvas, .width = canvas->width, .height = canvas->height};
}

static void switch_style(FILE *file, Style *current, Style style) {
    if (current->ink == style.ink && current->paper == style.paper && current->flags == style.flags) return;
    fprintf(file, "\033[0%s%s%s%s", style.flags & STYLE_BOLD ? ";1" : "", style.flags & STYLE_DIM ? ";2" : "",
            style.flags & STYLE_UNDERLINE ? ";4" : "", style.flags & STYLE_REVERSE ? ";7" : "");
    if (style.ink) fprintf(file, ";38;5;%d", style.ink);
    if (style.paper) fprintf(file, ";48;5;%d", style.paper);
    fputc('m', file);
    *current = style;
}

void canvas_write(const Canvas *canvas, FILE *file) {
    for (int y = 0; y < canvas->height; y++) {
        const Cell *line = canvas->cells + y * canvas->width;
        int end = canvas->width;
        while (end > 0 && line[end - 1].glyph == ' ' && !line[end - 1].style.paper) end--;
        Style current = PLAIN;
        for (int x = 0; x < end; x++) {
            if (canvas->look.colour) switch_style(file, &current, line[x].style);
            if (line[x].glyph) glyph_write(file, line[x].glyph);
        }
        switch_style(file, &current, PLAIN);
        fputc('\n', file);
    }
}

Area area_part(Area area, Rect part) {
    const int x = MAX(part.x, 0), y = MAX(part.y, 0);
    const int right = MIN(part.x + part.width, area.width), bottom = MIN(part.y + part.height, area.height);
    return (Area){area.canvas, area.x + x, area.y + y, MAX(right - x, 0), MAX(bottom - y, 0)};
}

Cell *area_cell(Area area, int x, int y) {
    if (x < 0 || y < 0 || x >= area.width || y >= area.height) return NULL;
    return &area.canvas->cells[(area.y + y) * area.canvas->width + area.x + x];
}

// Blanks the other half of a wide glyph that is about to lose this one.
static void split_wide_glyph(Area area, int x, int y) {
    Cell *cell = area_cell(area, x, y);
    if (!cell->glyph) cell[-1].glyph = ' ';
    if (area.x + x + 1 < area.canvas->width && !cell[1].glyph) cell[1].glyph = ' ';
}

void area_put(Area area, int x, int y, Style style, uint32_t glyph) {
    Cell *cell = area_cell(area, x, y);
    if (!cell) return;
    const Look look = area.canvas->look;
    if (!look.colour) style = (Style){.flags = style.flags | (style.paper ? STYLE_REVERSE : 0)};
    if (!look.unicode) glyph = (uint32_t)glyph_ascii(glyph);
    if (glyph >= 0x300 && wcwidth((wchar_t)glyph) == 0) glyph = GLYPH_UNKNOWN; // it would merge with its neighbour
    const bool wide = glyph_width(glyph) == 2;
    split_wide_glyph(area, x, y);
    *cell = (Cell){wide && x + 1 == area.width ? ' ' : glyph, style};
    if (wide && x + 1 < area.width) {
        split_wide_glyph(area, x + 1, y);
        cell[1] = (Cell){0, style};
    }
}

void area_fill(Area area, Style style, uint32_t glyph) {
    for (int y = 0; y < area.height; y++)
        for (int x = 0; x < area.width; x++) area_put(area, x, y, style, glyph);
}

void area_dim(Area area) {
    for (int y = 0; y < area.height; y++)
        for (int x = 0; x < area.width; x++) {
            Style *style = &area_cell(area, x, y)->style;
            if (!area.canvas->look.colour)
                style->flags = STYLE_DIM;
            else
                *style = style->paper ? (Style){.ink = 238, .paper = 245} : MUTED;
        }
}

int area_text(Area area, int x, int y, Style style, const char *text) {
    const int start = x;
    for (uint32_t glyph = 0; (glyph = text_next(&text)); x += glyph_width(glyph)) {
        if (x + glyph_width(glyph) > area.width) {
            if (x > start) area_put(area, area.width - 1, y, style, L'…');
            return MAX(x, area.width);
        }
        area_put(area, x, y, style, glyph);
    }
    return x;
}

int area_print(Area area, int x, int y, Style style, const char *format, ...) {
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return area_text(area, x, y, style, text);
}

void area_text_right(Area area, int end, int y, Style style, const char *text) {
    area.width = MAX(MIN(area.width, end), 0);
    area_text(area, MAX(end - text_width(text), 0), y, style, text);
}

void area_text_centred(Area area, int middle, int y, Style style, const char *text) {
    const int width = text_width(text);
    area_text(area, MAX(MIN(middle - width / 2, area.width - width), 0), y, style, text);
}

int area_paragraph(Area area, int y, Style style, const char *text) {
    while (*text) {
        const int length = text_line_length(text, area.width);
        area_print(area, 0, y++, style, "%.*s", length, text);
        text += length + (text[length] == ' ');
    }
    return y;
}

Area area_frame(Area area, const char *title, bool focused) {
    const wchar_t *lines = focused ? L"━┃┏┓┗┛" : L"─│╭╮╰╯";
    const Style style = focused ? (Style){.ink = ACCENT.ink} : MUTED;
    const int right = area.width - 1, bottom = area.height - 1;
    area_fill(area, PLAIN, ' ');
    for (int side = 0; side < 2; side++) {
        area_fill(area_part(area, (Rect){0, side * bottom, area.width, 1}), style, lines[0]);
        area_fill(area_part(area, (Rect){side * right, 0, 1, area.height}), style, lines[1]);
    }
    for (int corner = 0; corner < 4; corner++)
        area_put(area, corner % 2 * right, corner / 2 * bottom, style, lines[2 + corner]);
    if (*title) area_print(area_part(area, (Rect){1, 0, right - 1, 1}), 1, 0, focused ? ACCENT : STRONG, " %s ", title);
    return area_part(area, (Rect){2, 1, area.width - 4, area.height - 2});
}
