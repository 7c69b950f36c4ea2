// Text on its way to people. Users' text may hold anything, so it is read glyph by glyph and never passed through.
#pragma once

#include <stdint.h>
#include <stdio.h>

enum { GLYPH_UNKNOWN = 0xFFFD };

// Decodes one UTF-8 character and moves past it; 0 at the end. Control codes, marks that reorder or hide text and
// broken bytes all come out as GLYPH_UNKNOWN.
uint32_t text_next(const char **text);

// In terminal cells: 1 or 2.
int glyph_width(uint32_t glyph);
int text_width(const char *text);

// The nearest ASCII character, or '?'.
char glyph_ascii(uint32_t glyph);

void glyph_write(FILE *file, uint32_t glyph);

// Writes the text as text_next reads it, so it stays on one line and drives no terminal.
void text_write(FILE *file, const char *text);

// The length in bytes of the first line when the text is broken at spaces to fit `width`. Only 0 for an empty text.
int text_line_length(const char *text, int width);

// Appends to the string in `buffer`, and drops what does not fit.
void text_append(char *buffer, size_t size, const char *format, ...) __attribute__((format(printf, 3, 4)));

// The ending of a noun for so many.
static inline const char *plural(long long count) {
    return count == 1 ? "" : "s";
}
