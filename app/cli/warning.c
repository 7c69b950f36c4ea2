#include "app/cli/warning.h"

#include <stdarg.h>
#include <unistd.h>

#include "engine/base/numbers.h"
#include "engine/base/param.h"
#include "engine/replay/cache_key.h"
#include "views/text.h"

void print_warning(const char *format, ...) {
    char text[2 * PARAM_TEXT_SIZE];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    if (isatty(STDERR_FILENO)) fputs("\r\033[K", stderr); // a progress bar may stand on the line
    fputs("keysieve: warning: ", stderr);
    text_write(stderr, text);
    fputc('\n', stderr);
}

void warn_of_skipped(const TextList *skipped) {
    for (int i = 0; i < skipped->count; i++) print_warning("skipped %s", skipped->items[i]);
}

void warn_of_unused(const char *source, const TextList *unused) {
    char names[1024];
    text_list_join(unused, ", ", names, sizeof names);
    if (*names) print_warning("unused in %s: %s", source, names);
}

// It remembers the last few keys, since a sweep goes through all its settings again for each prompt.
static bool is_new(uint64_t key) {
    static uint64_t seen[64];
    static int next;
    for (int i = 0; i < COUNT_OF(seen); i++)
        if (seen[i] == key) return false;
    seen[next] = key;
    next = (next + 1) % COUNT_OF(seen);
    return true;
}

void warn_of_reading(const Result *run) {
    static bool has_seen_run;
    const char *source = settings_get(&run->params, "source");
    const char *unused = settings_get(&run->facts, "unused"), *reading = settings_get(&run->facts, "reading");
    const char *gpu_refusal = settings_get(&run->facts, "gpu_refusal");
    if (gpu_refusal && !has_seen_run)
        print_warning("running on the CPU, since the GPU cannot be used: %s", gpu_refusal);
    has_seen_run = true;
    if (!is_new(key_with_text(key_with_text(key_with_text(0, source), unused), reading))) return;
    if (unused) print_warning("unused by the run on %s: %s", source, unused);
    if (reading) print_warning("in %s, %s", source, reading);
}
