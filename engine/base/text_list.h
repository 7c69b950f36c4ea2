// A list of texts that grows, in an arena.
#pragma once

#include "engine/base/arena.h"

// A zeroed one is empty.
typedef struct {
    int count;
    const char **items;
} TextList;

// Adds a copy. A NULL text, which is what arena_print gives without memory, fails as the arena has.
Status text_list_add(TextList *list, const char *text, Arena *arena, Error *error);

// Writes "a, b, c", or "a, b and 7 more" where the rest do not fit. `size` is at least 64.
void text_list_join(const TextList *list, const char *between, char *text, size_t size);
