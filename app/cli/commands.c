#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "app/cli/command.h"

extern const Command EXPLORE_COMMAND;
extern const Command RUN_COMMAND;
extern const Command SWEEP_COMMAND;
extern const Command NIAH_COMMAND;
extern const Command RECOMMEND_COMMAND;
extern const Command EXPERIMENT_COMMAND;
extern const Command INSPECT_COMMAND;
extern const Command GENERATE_COMMAND;
extern const Command CAPTURE_COMMAND;
extern const Command EVALUATE_COMMAND;
extern const Command THROUGHPUT_COMMAND;
extern const Command RUNS_COMMAND;
extern const Command SHOW_COMMAND;
extern const Command RERUN_COMMAND;
extern const Command MERGE_COMMAND;
extern const Command CALIBRATE_COMMAND;
extern const Command TRAIN_SPOTLIGHT_COMMAND;
extern const Command BENCH_COMMAND;
extern const Command COMPARE_COMMAND;
extern const Command TAG_COMMAND;
extern const Command NOTE_COMMAND;
extern const Command DELETE_COMMAND;
extern const Command EXPORT_COMMAND;
extern const Command REPORT_COMMAND;
extern const Command SETUP_COMMAND;
extern const Command DOCTOR_COMMAND;
extern const Command MANUAL_COMMAND;
extern const Command COMPLETION_COMMAND;
extern const Command HELP_COMMAND;

// clang-format off
const Command *const COMMANDS[] = {
    &EXPLORE_COMMAND,
    &RUN_COMMAND,
    &SWEEP_COMMAND,
    &NIAH_COMMAND,
    &RECOMMEND_COMMAND,
    &EXPERIMENT_COMMAND,
    &INSPECT_COMMAND,
    &GENERATE_COMMAND,
    &CAPTURE_COMMAND,
    &EVALUATE_COMMAND,
    &THROUGHPUT_COMMAND,
    &RUNS_COMMAND,
    &SHOW_COMMAND,
    &RERUN_COMMAND,
    &MERGE_COMMAND,
    &CALIBRATE_COMMAND,
    &TRAIN_SPOTLIGHT_COMMAND,
    &BENCH_COMMAND,
    &COMPARE_COMMAND,
    &TAG_COMMAND,
    &NOTE_COMMAND,
    &DELETE_COMMAND,
    &EXPORT_COMMAND,
    &REPORT_COMMAND,
    &SETUP_COMMAND,
    &DOCTOR_COMMAND,
    &MANUAL_COMMAND,
    &COMPLETION_COMMAND,
    &HELP_COMMAND,
    NULL,
};
// clang-format on

const Command *command_find(const char *name) {
    for (const Command *const *command = COMMANDS; *command; command++)
        if (strcmp((*command)->name, name) == 0) return *command;
    return NULL;
}

static bool could_be_workload(const char *word) {
    return strpbrk(word, "/.:") || access(word, F_OK) == 0;
}

Status command_dispatch(int count, char **words, Error *error) {
    const char *first = count > 1 ? words[1] : "";
    if (strcmp(first, "--version") == 0) {
        puts("keysieve " KEYSIEVE_VERSION);
        return STATUS_OK;
    }
    const Command *command = *first ? command_find(first) : NULL;
    const bool is_named = command != NULL;
    if (!is_named && *first && *first != '-' && !could_be_workload(first))
        return FAIL(error, STATUS_BAD_INPUT, "'%s' is neither a command nor a workload; see 'keysieve help'", first);
    if (!is_named) command = &EXPLORE_COMMAND;
    Arguments arguments = {.count = count - 2, .operands = words + 2};
    if (!command->is_delegated) TRY(arguments_parse(command, count - is_named, words + is_named, &arguments, error));
    if (!arguments_have(&arguments, "help")) return command->run(&arguments, error);
    command_print_help(is_named ? command : NULL);
    return STATUS_OK;
}
