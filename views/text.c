#include "views/text.h"

#include <stdarg.h>
#include <stdbool.h>
#include <string.h>
#include <wchar.h>

#include "engine/base/numbers.h"

static bool is_harmless(uint32_t glyph) {
    static const uint32_t HARMFUL[][2] = {{0, 0x1F},        {0x7F, 0x9F},     {0x200B, 0x200F}, {0x2028, 0x202E},
                                          {0x2060, 0x206F}, {0xD800, 0xDFFF}, {0xFFFE, 0xFFFF}, {0x110000, UINT32_MAX}};
    for (int i = 0; i < COUNT_OF(HARMFUL); i++)
        if (glyph >= HARMFUL[i][0] && glyph <= HARMFUL[i][1]) return false;
    return true;
}

uint32_t text_next(const char **text) {
    static const uint32_t SMALLEST[] = {0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)*text;
    if (!bytes[0]) return 0;
    ++*text;
    if (bytes[0] < 0x80) return bytes[0] >= ' ' && bytes[0] != 0x7F ? bytes[0] : GLYPH_UNKNOWN;
    if (bytes[0] < 0xC0 || bytes[0] > 0xF4) return GLYPH_UNKNOWN;
    const int followers = bytes[0] >= 0xF0 ? 3 : bytes[0] >= 0xE0 ? 2 : 1;
    uint32_t glyph = bytes[0] & (0x3F >> followers);
    for (int i = 1; i <= followers; i++) {
        if ((bytes[i] & 0xC0) != 0x80) return GLYPH_UNKNOWN;
        glyph = glyph << 6 | (bytes[i] & 0x3F);
    }
    *text += followers;
    return glyph >= SMALLEST[followers] && is_harmless(glyph) ? glyph : GLYPH_UNKNOWN;
}

int glyph_width(uint32_t glyph) {
    return glyph >= 0x1100 && wcwidth((wchar_t)glyph) == 2 ? 2 : 1;
}

int text_width(const char *text) {
    int width = 0;
    for (uint32_t glyph = 0; (glyph = text_next(&text));) width += glyph_width(glyph);
    return width;
}

char glyph_ascii(uint32_t glyph) {
    static const wchar_t FROM[] = L"─│╭╮╰╯━┃┏┓┗┛└┤┬┊‹›▸▾▲▼█▓▒░·…µ×±−●◆■✓←→↑↓";
    static const char TO[] = "-|++++=|+++++++:<>>v^v#+-..~ux~-*ox+<>^v";
    _Static_assert(COUNT_OF(FROM) == COUNT_OF(TO), "each glyph needs its stand-in");
    if (glyph < 0x80) return (char)glyph;
    const wchar_t *found = wcschr(FROM, (wchar_t)glyph);
    return found ? TO[found - FROM] : '?';
}

void glyph_write(FILE *file, uint32_t glyph) {
    static const int LEADS[] = {0, 0xC0, 0xE0, 0xF0};
    const int followers = (glyph >= 0x80) + (glyph >= 0x800) + (glyph >= 0x10000);
    fputc(LEADS[followers] | (int)(glyph >> 6 * followers), file);
    for (int i = followers - 1; i >= 0; i--) fputc(0x80 | (int)(glyph >> 6 * i & 0x3F), file);
}

void text_write(FILE *file, const char *text) {
    for (uint32_t glyph = 0; (glyph = text_next(&text));) glyph_write(file, glyph);
}

int text_line_length(const char *text, int width) {
    const char *next = text, *last_space = NULL;
    for (int used = 0; *next;) {
        const char *here = next;
        if (*here == ' ' && here > text) last_space = here;
        used += glyph_width(text_next(&next));
        if (used > width && here > text) return (int)((last_space ? last_space : here) - text);
    }
    return (int)(next - text);
}

void text_append(char *buffer, size_t size, const char *format, ...) {
    const size_t used = strlen(buffer);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(buffer + used, size - used, format, arguments);
    va_end(arguments);
}
