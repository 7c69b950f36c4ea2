// A grid of character cells. The TUI shows it, the command line prints it and tests compare it as text.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "engine/base/arena.h"

// What the terminal can show. Drawers choose shades and letters where there is no colour.
typedef struct {
    bool unicode, colour;
} Look;

enum { STYLE_BOLD = 1, STYLE_REVERSE = 2, STYLE_UNDERLINE = 4, STYLE_DIM = 8 };

// Colours are among the terminal's 256, from 16 up; 0 is the terminal's own.
typedef struct {
    int16_t ink, paper;
    uint8_t flags;
} Style;

// Mid tones, which read on any background.
#define PLAIN ((Style){0})
#define STRONG ((Style){.flags = STYLE_BOLD})
#define MUTED ((Style){.ink = 244})
#define ACCENT ((Style){.ink = 32, .flags = STYLE_BOLD})
#define GOOD ((Style){.ink = 35})
#define BAD ((Style){.ink = 167})
#define CAUTION ((Style){.ink = 172})
#define CHOSEN ((Style){.ink = 231, .paper = 25, .flags = STYLE_BOLD})

typedef struct {
    uint32_t glyph; // 0 in the right half of a wide glyph
    Style style;
} Cell;

typedef struct {
    int x, y, width, height;
} Rect;

typedef struct {
    int width, height;
    Look look;
    Cell *cells;
    Arena arena;
} Canvas;

// A part of a canvas with coordinates of its own. Whatever falls outside it is dropped, so any size is safe.
typedef struct {
    Canvas *canvas;
    int x, y, width, height;
} Area;

#define SCOPED_CANVAS(name) SCOPED(canvas_free) Canvas name = {0}

// From LC_CTYPE, which the program must have set, and from $NO_COLOR.
Look look_for(bool has_256_colours);

// Blanks the canvas at a new size.
Status canvas_reset(Canvas *canvas, int width, int height, Look look, Error *error);
void canvas_free(Canvas *canvas);
Area canvas_area(Canvas *canvas);

// Line by line without trailing blanks, and with escape codes if the look has colour.
void canvas_write(const Canvas *canvas, FILE *file);

Area area_part(Area area, Rect part);

// NULL outside the area.
Cell *area_cell(Area area, int x, int y);
void area_put(Area area, int x, int y, Style style, uint32_t glyph);
void area_fill(Area area, Style style, uint32_t glyph);

// Greys out what is drawn, to show that it is out of date.
void area_dim(Area area);

// Each returns the x after the text, which ends in an ellipsis if it is cut.
int area_text(Area area, int x, int y, Style style, const char *text);
int area_print(Area area, int x, int y, Style style, const char *format, ...) __attribute__((format(printf, 5, 6)));

// Text that ends just before `end`.
void area_text_right(Area area, int end, int y, Style style, const char *text);

// Text centred on `middle`, moved inwards if it would cross an edge.
void area_text_centred(Area area, int middle, int y, Style style, const char *text);

// Text broken at spaces. Returns the y after it.
int area_paragraph(Area area, int y, Style style, const char *text);

// Blanks the area and draws a titled frame, a heavy one if it has the focus. Returns the inside.
Area area_frame(Area area, const char *title, bool focused);
