// What runs when no command is named.
#include "app/cli/command.h"
#include "app/tui/tui.h"
#include "cuda/cuda_backend.h"
#include "engine/workloads/model_source.h"

static const Flag FLAGS[] = {FLAG_DB, {0}};

static Status explore(const Arguments *arguments, Error *error) {
    Settings given;
    TRY(arguments_settings(arguments, arguments->count ? arguments->operands[0] : NULL, &given, error));
    Settings lists;
    if (arguments->count > 1 && !model_source_name(arguments->operands[0]))
        return FAIL(error, STATUS_BAD_INPUT, "'%s' is one word too many; the TUI opens one workload or folder",
                    arguments->operands[1]);
    TRY(arguments_model_lists(arguments, &lists, error));
    if (arguments->count > 1) TRY(settings_set(&given, "text", settings_get(&lists, "text"), error));
    return tui_run(&given, settings_get(&arguments->flags, "db"), cuda_backend_open, error);
}

const Command EXPLORE_COMMAND = {.name = "",
                                 .operands = "[WORKLOAD|model:MODEL]",
                                 .summary = "Opens the TUI, on a workload or a model, and parameters if they are given",
                                 .fewest = 0,
                                 .most = ANY_NUMBER,
                                 .flags = FLAGS,
                                 .takes_params = true,
                                 .run = explore};
