// A plan file is a setting for a whole model, with exceptions by layer. docs/reference/formats.md gives the format. A
// run never refers to the file: --plan stands for the parameters that it holds, with the exceptions as "by-layer".
#pragma once

#include "engine/base/settings.h"

// Replaces the settings' "plan", if they have one, by its parameters. Those that are set already stay as they are.
Status plan_file_expand(Settings *settings, Error *error);

// Writes the method's parameters of resolved settings.
Status plan_file_write(const Settings *resolved, const char *path, Error *error);
