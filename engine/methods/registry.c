#include "engine/methods/registry.h"

#include <string.h>

#define ADDRESS_OF(name) &(name),
static const Method *const METHODS[] = {EACH_METHOD(ADDRESS_OF) NULL};

const Method *method_at(int index) {
    for (int i = 0; METHODS[i]; i++)
        if (i == index) return METHODS[i];
    return NULL;
}

const Method *method_find(const char *name) {
    for (int i = 0; METHODS[i]; i++)
        if (strcmp(METHODS[i]->name, name) == 0) return METHODS[i];
    return NULL;
}
