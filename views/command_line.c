#include "views/command_line.h"

#include <stdbool.h>
#include <string.h>

#include "engine/replay/catalog.h"
#include "views/text.h"

// Bytes outside printable ASCII are spelled as escapes, so that the word survives any terminal and locale.
static const char *quote(const char *word, Arena *arena) {
    static const char BARE[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%+,-./:_";
    if (*word && !word[strspn(word, BARE)]) return word;
    const size_t size = 4 * strlen(word) + 4;
    char *quoted = ARENA_NEW(arena, char, size);
    if (!quoted) return "";
    bool is_plain = true;
    for (const char *each = word; *each; each++) is_plain &= *each >= ' ' && *each <= '~' && *each != '\'';
    text_append(quoted, size, is_plain ? "'" : "$'");
    for (; *word; word++)
        text_append(quoted, size, is_plain || strchr(BARE, *word) ? "%c" : "\\%03o", (unsigned char)*word);
    text_append(quoted, size, "'");
    return quoted;
}

Settings settings_without_defaults(const Settings *settings) {
    const char *method = settings_get(settings, "method");
    Kind kind = KIND_ATTENTION;
    if (method) catalog_method_kind(method, &kind);
    const ParamList rows = catalog_for(settings, kind);
    Settings chosen = *settings;
    for (int i = 0; i < rows.count; i++) {
        const Param *row = rows.rows[i];
        // A source may suggest a top-k of its own, which would then replace the default.
        if (row->initial && settings_is(settings, row->name, row->initial) &&
            param_word_index("source|method|top-k", row->name) < 0)
            settings_remove(&chosen, row->name);
    }
    return chosen;
}

const char *command_line(const Settings *settings, Arena *arena) {
    const Settings chosen = settings_without_defaults(settings);
    const char *source = settings_get(&chosen, "source");
    const char *line = arena_print(arena, "keysieve run %s", quote(source ? source : "", arena));
    for (Setting each = {0}; line && settings_next(&chosen, &each);)
        if (each.value != source)
            line = arena_print(arena, "%s --%s %s", line, quote(each.name, arena), quote(each.value, arena));
    return line;
}

Settings method_choice(const Settings *settings) {
    const Settings chosen = settings_without_defaults(settings);
    const ParamList rows = catalog_all();
    Settings choice = {0};
    for (Setting each = {0}; settings_next(settings, &each);) {
        const Param *row = catalog_find(&rows, each.name);
        const bool matters = settings_get(&chosen, each.name) || param_word_index("bits|budget", each.name) >= 0;
        if (row && catalog_is_of_method(row) && matters)
            settings_set(&choice, each.name, each.value, &(Error){0}); // It is a part of what fitted.
    }
    return choice;
}

const char *method_flags(const Settings *settings, Arena *arena) {
    const Settings choice = method_choice(settings);
    const char *line = "";
    for (Setting each = {0}; line && settings_next(&choice, &each);)
        line = arena_print(arena, "%s%s--%s %s", line, *line ? " " : "", each.name, quote(each.value, arena));
    return line;
}

int command_line_break(const char *text, int width) {
    int length = (int)strlen(text), last_flag = 0;
    if (length <= width) return length;
    bool quoted = false;
    for (int i = 0; i < length && (i < width || !last_flag); i++) {
        quoted ^= text[i] == '\'';
        if (!quoted && strncmp(text + i, " --", 3) == 0) last_flag = i + 1;
    }
    return last_flag ? last_flag : length;
}
