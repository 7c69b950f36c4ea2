#include "engine/base/text_list.h"

#include <stdio.h>
#include <string.h>

#include "engine/base/numbers.h"

Status text_list_add(TextList *list, const char *text, Arena *arena, Error *error) {
    const char *copy = text ? arena_copy_text(arena, text) : NULL, **items = list->items;
    const bool is_full = (list->count & (list->count - 1)) == 0; // the capacity doubles at each power of two
    if (is_full) items = ARENA_NEW(arena, const char *, MAX(1, 2 * (size_t)list->count));
    TRY(arena_check(arena, error));
    if (is_full && list->count) memcpy((void *)items, (const void *)list->items, list->count * sizeof *items);
    items[list->count++] = copy;
    list->items = items;
    return STATUS_OK;
}

void text_list_join(const TextList *list, const char *between, char *text, size_t size) {
    const size_t most = size - sizeof " and 1000000000 more";
    int joined = 0;
    for (*text = '\0'; joined < list->count; joined++) {
        const size_t used = strlen(text);
        if (joined && used + strlen(between) + strlen(list->items[joined]) >= most) break;
        snprintf(text + used, most - used, "%s%s", joined ? between : "", list->items[joined]);
    }
    if (joined < list->count) snprintf(text + strlen(text), size - strlen(text), " and %d more", list->count - joined);
}
