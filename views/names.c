#include "views/names.h"

#include <string.h>

bool names_have(const Names *names, const char *name) {
    for (int i = 0; i < names->count; i++)
        if (strcmp(names->items[i], name) == 0) return true;
    return false;
}

void names_add(Names *names, const char *name) {
    if (names->count < MOST_NAMES && !names_have(names, name)) names->items[names->count++] = name;
}

void names_remove(Names *names, const char *name) {
    int kept = 0;
    for (int i = 0; i < names->count; i++)
        if (strcmp(names->items[i], name) != 0) names->items[kept++] = names->items[i];
    names->count = kept;
}

Status names_add_list(Names *names, const char *list, Arena *arena, Error *error) {
    char *rest = arena_copy_text(arena, list ? list : "");
    TRY(arena_check(arena, error));
    for (const char *name; (name = strtok_r(rest, ",", &rest));) names_add(names, name);
    return STATUS_OK;
}
