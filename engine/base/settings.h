// Names with text values, in the order in which they were first set. A run is asked for, and repeated, by its settings
// alone: "source" names the workload, and the rest are parameters. The type owns no memory, so assignment copies it.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "engine/base/error.h"

// A zeroed one is empty.
typedef struct {
    int used;
    char text[12284]; // name, NUL, value, NUL, and so on
} Settings;

// Both texts point into the settings, and last until they change.
typedef struct {
    const char *name, *value;
} Setting;

// Fails only if the settings are full. The value may point into them.
Status settings_set(Settings *settings, const char *name, const char *value, Error *error);
Status settings_set_integer(Settings *settings, const char *name, int64_t value, Error *error);
void settings_remove(Settings *settings, const char *name);

// Sets everything that `from` holds.
Status settings_merge(Settings *settings, const Settings *from, Error *error);

// NULL if the name is unset.
const char *settings_get(const Settings *settings, const char *name);
bool settings_is(const Settings *settings, const char *name, const char *value);

// The value as param_number reads it; `otherwise` if it is unset or a word such as "auto".
double settings_number(const Settings *settings, const char *name, double otherwise);
int settings_int(const Settings *settings, const char *name, int otherwise);

// for (Setting each = {0}; settings_next(settings, &each);)
bool settings_next(const Settings *settings, Setting *setting);

// The same names with the same values, in any order.
bool settings_equal(const Settings *a, const Settings *b);
