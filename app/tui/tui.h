// The terminal interface.
#pragma once

#include "engine/kernels/backend.h"

// Runs until the user quits. `given` holds the command line's source and parameters; `db_path` may be NULL. A signal
// that ends programs ends this one too, once the terminal is restored.
Status tui_run(const Settings *given, const char *db_path, BackendOpener *open_cuda, Error *error);
