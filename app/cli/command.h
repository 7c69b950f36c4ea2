// A command is a file that defines one Command, and a line in commands.c. Parsing, help, the manual page and completion
// all walk these rows.
#pragma once

#include "engine/replay/catalog.h"
#include "experiments/workbench.h"

// A flag of the command itself. Parameters of a run come from the catalog instead.
typedef struct {
    const char *name;  // NULL ends a table
    const char *value; // what it takes, such as "FILE"; NULL for a switch
    const char *help;
    char letter; // of its short form; may be 0
} Flag;

// clang-format off
#define FLAG_DB {"db", "FILE", "the run database, instead of $KEYSIEVE_DB or keysieve/runs.db in the XDG data folder"}
#define FLAG_JSON {"json", NULL, "print JSON"}
// clang-format on

typedef struct {
    int count;
    char **operands; // and a NULL after them
    Settings flags;  // the command's own, by their long names; a switch that is on holds ""
    Settings params; // as they were typed
} Arguments;

enum { ANY_NUMBER = 1 << 30 };

typedef struct {
    const char *name;     // "" for what runs when no command is named
    const char *operands; // for the usage line, such as "WORKLOAD" or "[FILTER]..."
    const char *summary;
    int fewest, most; // operands
    const Flag *flags;
    bool takes_params;
    // The catalog's parameters that the command takes and that its help lists. NULL if it takes all or none.
    ParamList (*own_params)(void);
    bool is_delegated; // another program parses its words, which all arrive as operands
    Status (*run)(const Arguments *, Error *);
} Command;

// In the order of the help, and ended by NULL.
extern const Command *const COMMANDS[];

// NULL if there is no such command.
const Command *command_find(const char *name);
Status command_dispatch(int count, char **words, Error *error);

// Prints the overview for NULL.
void command_print_help(const Command *command);

// `words` starts with a word that is skipped. A request for help is the flag "help".
Status arguments_parse(const Command *command, int count, char **words, Arguments *arguments, Error *error);

static inline bool arguments_have(const Arguments *arguments, const char *flag) {
    return settings_get(&arguments->flags, flag) != NULL;
}

// Both leave their result as it is if the flag is absent. `words` is a list such as "bytes|time".
Status arguments_word(const Arguments *arguments, const char *flag, const char *words, int *index, Error *error);
Status arguments_integer(const Arguments *arguments, const char *flag, int low, int high, int *number, Error *error);
Status arguments_run_id(const char *word, int64_t *id, Error *error);

// The parameters with a source, which may be NULL. Paths become absolute, so that a run can be repeated from anywhere.
Status arguments_settings(const Arguments *arguments, const char *source, Settings *given, Error *error);

// The parameters of a command whose first operand is a model. Further operands join --text, since a shell spreads
// `--text *.txt` into one value and such operands.
Status arguments_model_lists(const Arguments *arguments, Settings *lists, Error *error);

// Refuses a parameter that was typed but is not among the resolved ones.
Status arguments_check_applied(const Settings *typed, const Settings *resolved, Error *error);

#define SCOPED_WORKBENCH(name) SCOPED(workbench_close) Workbench name = {0}
Status arguments_open_workbench(const Arguments *arguments, Workbench *workbench, Error *error);

// Opens the store alone, and leaves the engine NULL.
Status arguments_open_store(const Arguments *arguments, Workbench *workbench, Error *error);
