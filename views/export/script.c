#include "views/export/script.h"

#include "views/text.h"

void script_string(const Script *script, const char *text, bool is_format) {
    fputc('"', script->file);
    for (uint32_t glyph = 0; (glyph = text_next(&text));) {
        if (glyph == '"' || glyph == '\\') fputc('\\', script->file);
        if (glyph == '%' && is_format) fputc('%', script->file);
        if (glyph == '`' || glyph == '@') // they would run a command and expand a macro
            fprintf(script->file, "\\%o", glyph);
        else
            glyph_write(script->file, glyph);
    }
    fputc('"', script->file);
}
