// The manual page, from the same rows as the flags, the form and the keys.
#include <string.h>

#include "app/cli/command.h"
#include "app/tui/ui.h"
#include "views/figures.h"

static void write_roff(const char *text) {
    fputs("\\&", stdout); // so that a leading dot or quote is text
    for (; *text; text++) {
        const char *escape = *text == '\\' ? "\\e" : *text == '-' ? "\\-" : *text == '\'' ? "\\(aq" : NULL;
        if (escape)
            fputs(escape, stdout);
        else
            putchar(*text);
        if (*text == '|') fputs("\\:", stdout); // a long list of choices may break here
    }
}

static void write_entry(const char *term, const char *operands, const char *meaning) {
    fputs(".TP\n\\fB", stdout);
    write_roff(term);
    fputs("\\fR ", stdout);
    write_roff(operands ? operands : "");
    putchar('\n');
    write_roff(meaning);
    putchar('\n');
}

static void write_commands(void) {
    puts(".SH COMMANDS");
    for (const Command *const *each = COMMANDS; *each; each++) {
        const Command *command = *each;
        write_entry(label_of("keysieve %s", command->name).text,
                    label_of("%s%s", command->operands, command->takes_params ? " [--NAME VALUE]..." : "").text,
                    command->summary);
        puts(".RS");
        for (const Flag *flag = command->flags; flag && flag->name; flag++) {
            const Label letter = flag->letter ? label_of("-%c, ", flag->letter) : (Label){0};
            if (strcmp(flag->name, "db") != 0)
                write_entry(label_of("%s--%s", letter.text, flag->name).text, flag->value, flag->help);
        }
        puts(".RE");
    }
}

static void write_params(void) {
    const ParamList params = catalog_all();
    puts(".SH PARAMETERS\nCounts take 2048, 2K or 1M, and shares take 2% or 0.02. Defaults are in brackets.");
    for (int i = 0; i < params.count; i++) {
        const Param *param = params.rows[i];
        if (strcmp(param->name, "source") == 0) continue;
        write_entry(label_of("--%s", param->name).text, param->type == PARAM_CHOICE ? param->words : "VALUE",
                    param->help);
        if (!param->initial) continue;
        write_roff(label_of("[%s]", param->initial).text);
        putchar('\n');
    }
}

static void write_keys(const char *heading, const Action *actions) {
    printf(".SS %s\n", heading);
    for (; actions->name; actions++) write_entry(actions->keys, label_of("(%s)", actions->name).text, actions->help);
}

static void write_screens(void) {
    puts(".SH KEYS\nA colon and the name in brackets does the same as the key.");
    write_keys("Everywhere", GLOBAL_ACTIONS);
    write_keys("Wherever there are charts", PANE_ACTIONS);
    write_keys("In a chart", CURSOR_ACTIONS);
    for (int i = 0; SCREENS[i]; i++) {
        write_keys(SCREENS[i]->title, SCREENS[i]->actions);
        if (SCREENS[i]->side_actions)
            write_keys(label_of("%s, in the left pane", SCREENS[i]->title).text, SCREENS[i]->side_actions);
    }
}

static Status manual(const Arguments *arguments, Error *error) {
    (void)arguments, (void)error;
    puts(".TH KEYSIEVE 1 \"\" \"keysieve " KEYSIEVE_VERSION "\"\n.nh\n.ad l\n"
         ".SH NAME\nkeysieve \\- a terminal workbench for sparse attention\n"
         ".SH SYNOPSIS\n.B keysieve\n[COMMAND] [ARGUMENT]...\n"
         ".SH DESCRIPTION\nRuns sparse attention and indexer methods on recorded or generated workloads, stores every "
         "run in SQLite and draws the results.\n.PP\nA FILTER reads bits=64 or recall>0.9. A WORKLOAD is a file, a "
         "folder or one of:");
    for (int i = 0; workload_builtin(i); i++)
        printf("%s%s\n", workload_builtin(i), workload_builtin(i + 1) ? "," : ".");
    write_commands();
    write_params();
    puts(".SH METRICS");
    for (const Metric *metric = METRICS; metric->name; metric++) write_entry(metric->name, NULL, metric->help);
    puts(".SH FIGURES");
    for (const Figure *figure = FIGURES; figure->name; figure++) write_entry(figure->name, NULL, figure->help);
    write_screens();
    puts(".SH ENVIRONMENT");
    write_entry("KEYSIEVE_DB", NULL,
                "the run database, unless --db FILE names one; else keysieve/runs.db in the XDG data folder");
    write_entry("NO_COLOR", NULL, "draw with shades and letters instead of colours");
    puts(".SH EXIT STATUS\n0 when done, 2 for bad usage or input, and 1 for any other failure.");
    return STATUS_OK;
}

const Command MANUAL_COMMAND = {"manual", "", "Prints the manual page; read it with 'keysieve manual | man -l -'",
                                .run = manual};
