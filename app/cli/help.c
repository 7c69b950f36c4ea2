#include <stdio.h>
#include <string.h>

#include "app/cli/command.h"
#include "views/text.h"

enum { INDENT = 26, WIDTH = 100 };

static void print_entry(const char *term, const char *meaning) {
    int column = printf("  %s", term);
    if (column >= INDENT - 1) column = printf("\n") - 1;
    for (int length; (length = text_line_length(meaning, WIDTH - INDENT)) > 0; column = 0) {
        printf("%*s%.*s\n", INDENT - column, "", length, meaning);
        meaning += length + strspn(meaning + length, " ");
    }
}

static void print_param(const Param *param) {
    static const char *const VALUES[] = {
        [PARAM_COUNT] = "N",     [PARAM_REAL] = "X",    [PARAM_SHARE] = "P%",  [PARAM_AMOUNT] = "N|P%",
        [PARAM_CHOICE] = "WORD", [PARAM_TEXT] = "TEXT", [PARAM_PATH] = "FILE",
    };
    char term[128], meaning[1024] = "";
    snprintf(term, sizeof term, "--%s %s", param->name, VALUES[param->type]);
    text_append(meaning, sizeof meaning, "%s", param->help);
    char word[PARAM_TEXT_SIZE];
    for (int i = 0; param->type == PARAM_CHOICE && param_word_at(param->words, i, word); i++)
        text_append(meaning, sizeof meaning, "%s %s", i ? "," : ":", word);
    if (param->initial) text_append(meaning, sizeof meaning, " (%s)", param->initial);
    print_entry(term, meaning);
}

static void print_params(const Command *command) {
    static const char *const HEADINGS[STAGE_COUNT] = {"the workload", "the index", "the plan", "the step", "measuring"};
    const ParamList params = command->own_params ? command->own_params() : catalog_all();
    for (Stage stage = 0; stage < STAGE_COUNT; stage++) {
        printf("\nParameters of %s:\n", HEADINGS[stage]);
        for (int i = 0; i < params.count; i++)
            if (params.rows[i]->stage == stage && strcmp(params.rows[i]->name, "source") != 0)
                print_param(params.rows[i]);
    }
}

static void print_overview(void) {
    puts("keysieve: a terminal workbench for sparse attention\n\nUsage: keysieve [COMMAND] [ARGUMENT]...\n");
    for (const Command *const *command = COMMANDS; *command; command++)
        print_entry(*(*command)->name ? (*command)->name : "(no command)", (*command)->summary);
    printf("\nA workload is a file, a folder or one of:");
    for (int i = 0; workload_builtin(i); i++) printf(" %s", workload_builtin(i));
    puts("\n'keysieve help COMMAND' lists a command's flags, and 'keysieve help run' all parameters.");
}

void command_print_help(const Command *command) {
    if (!command) {
        print_overview();
        return;
    }
    printf("Usage: keysieve %s %s%s\n\n%s.\n", command->name, command->operands,
           command->takes_params ? " [--NAME VALUE]..." : "", command->summary);
    if (command->flags) puts("\nFlags:");
    for (const Flag *flag = command->flags; flag && flag->name; flag++) {
        char term[128] = "";
        if (flag->letter) text_append(term, sizeof term, "-%c, ", flag->letter);
        text_append(term, sizeof term, "--%s %s", flag->name, flag->value ? flag->value : "");
        print_entry(term, flag->help);
    }
    if (command->takes_params) print_params(command);
}

static Status help(const Arguments *arguments, Error *error) {
    const Command *command = arguments->count ? command_find(arguments->operands[0]) : NULL;
    if (arguments->count && !command)
        return FAIL(error, STATUS_BAD_INPUT, "there is no command '%s'; see 'keysieve help'", arguments->operands[0]);
    if (command && command->is_delegated)
        return command->run(&(Arguments){.count = 1, .operands = (char *[]){"--help", NULL}}, error);
    command_print_help(command);
    return STATUS_OK;
}

const Command HELP_COMMAND = {.name = "help",
                              .operands = "[COMMAND]",
                              .summary = "Lists the commands, or the flags of one",
                              .most = 1,
                              .run = help};
