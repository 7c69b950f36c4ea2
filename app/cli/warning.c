#include "app/cli/warning.h"

#include <stdarg.h>

#include "engine/base/param.h"
#include "views/text.h"

void print_warning(const char *format, ...) {
    char text[2 * PARAM_TEXT_SIZE];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    fputs("keysieve: warning: ", stderr);
    text_write(stderr, text);
    fputc('\n', stderr);
}
