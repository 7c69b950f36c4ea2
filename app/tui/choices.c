#include "app/tui/choices.h"

#include <string.h>

#include "engine/base/numbers.h"
#include "engine/base/param.h"
#include "views/text.h"

void list_series(const Result *run, bool grouped, char *words, size_t size) {
    // A series of one point makes a poor chart, so those come last.
    for (int single = 0; single < 2; single++)
        for (const Series *series = run->series; series < run->series + run->series_count; series++)
            if ((series->group != NULL) == grouped && (series->count < 2) == single &&
                !strstr(series->name, "_appended") && !strstr(series->name, "_ends"))
                text_append(words, size, "%s%s", *words ? "|" : "", series->name);
}

void cycle_word(const char *words, char name[NAME_SIZE]) {
    char next[PARAM_TEXT_SIZE];
    if (!param_word_at(words, MAX(param_word_index(words, name), 0) + 1, next)) param_word_at(words, 0, next);
    snprintf(name, NAME_SIZE, "%s", next);
}
