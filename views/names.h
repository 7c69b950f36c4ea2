// A short list of distinct names.
#pragma once

#include "engine/base/arena.h"

enum { MOST_NAMES = 192 };

// Borrowed names of parameters or facts.
typedef struct {
    int count;
    const char *items[MOST_NAMES];
} Names;

bool names_have(const Names *names, const char *name);

// Adds a name that is not yet there, while there is room.
void names_add(Names *names, const char *name);
void names_remove(Names *names, const char *name);

// Adds the names between the commas of `list`, which may be NULL. They lie in the arena.
Status names_add_list(Names *names, const char *list, Arena *arena, Error *error);
