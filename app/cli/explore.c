// What runs when no command is named.
#include "app/cli/command.h"
#include "app/tui/tui.h"
#include "cuda/cuda_backend.h"

static const Flag FLAGS[] = {FLAG_DB, {0}};

static Status explore(const Arguments *arguments, Error *error) {
    Settings given;
    TRY(arguments_settings(arguments, arguments->count ? arguments->operands[0] : NULL, &given, error));
    return tui_run(&given, settings_get(&arguments->flags, "db"), cuda_backend_open, error);
}

const Command EXPLORE_COMMAND = {"",
                                 "[WORKLOAD]",
                                 "Opens the TUI, on a workload and parameters if they are given",
                                 0,
                                 1,
                                 FLAGS,
                                 .takes_params = true,
                                 .run = explore};
