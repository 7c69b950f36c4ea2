// keysieve bench tui: how long the real TUI keeps a user waiting. It works on a temporary database.
#pragma once

#include "app/cli/command.h"

Status bench_tui(const Arguments *arguments, Error *error);
