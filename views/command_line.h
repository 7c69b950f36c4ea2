// Settings as a command that a shell takes word for word.
#pragma once

#include "engine/base/arena.h"
#include "engine/base/settings.h"

// What has to be given to get these settings again.
Settings settings_without_defaults(const Settings *settings);

// "keysieve run SOURCE --NAME VALUE", without the parameters that are at their defaults. NULL if memory runs out.
const char *command_line(const Settings *settings, Arena *arena);

// How many bytes of such a command to put on a line of `width`, so that a backslash can continue it.
int command_line_break(const char *text, int width);

// The method, its bits and budget, and whatever else of it is not at its default; and the same as flags, or NULL
// without memory.
Settings method_choice(const Settings *settings);
const char *method_flags(const Settings *settings, Arena *arena);
