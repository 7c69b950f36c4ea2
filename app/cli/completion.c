// Completion for bash, from the same rows as the flags. Every word in those rows is safe inside single quotes.
#include <stdio.h>
#include <string.h>

#include "app/cli/command.h"
#include "views/figures.h"

static void write_words(const char *words) {
    for (; words && *words; words++) putchar(*words == '|' ? ' ' : *words);
    putchar(' ');
}

static void write_values(void) {
    const ParamList params = catalog_all();
    puts("    case $previous in");
    for (int i = 0; i < params.count; i++) {
        const Param *param = params.rows[i];
        if (strcmp(param->name, "source") == 0) continue;
        printf("    --%s) words='", param->name);
        write_words(param->steps ? param->steps : param->words);
        puts(param->type == PARAM_PATH ? "' ;;" : "' files= ;;");
    }
    for (const Command *const *command = COMMANDS; *command; command++)
        for (const Flag *flag = (*command)->flags; flag && flag->name; flag++) {
            if (!flag->value || !strchr(flag->value, '|')) continue;
            printf("    --%s) words='", flag->name);
            write_words(flag->value);
            puts("' files= ;;");
        }
    fputs("    --x | --y | --by | --value) words='", stdout);
    for (int i = 0; i < params.count; i++) write_words(params.rows[i]->name);
    for (const Metric *metric = METRICS; metric->name; metric++) write_words(metric->name);
    puts("' files= ;;\n    --db | --output | -o | --save) words= ;;\n    esac");
}

static void write_command(const Command *command) {
    printf("    %s)\n        flags='--help ", *command->name ? command->name : "*");
    for (const Flag *flag = command->flags; flag && flag->name; flag++) printf("--%s ", flag->name);
    printf("'%s\n        words='", command->takes_params ? "$params" : "");
    for (int i = 0; strstr(command->operands, "WORKLOAD") && workload_builtin(i); i++) write_words(workload_builtin(i));
    for (const Figure *figure = FIGURES; strstr(command->operands, "FIGURE") && figure->name; figure++)
        write_words(figure->name);
    const bool names_command = !*command->name || strstr(command->operands, "COMMAND");
    for (const Command *const *other = COMMANDS; names_command && *other; other++) write_words((*other)->name);
    puts("' ;;");
}

static Status completion(const Arguments *arguments, Error *error) {
    (void)arguments, (void)error;
    const ParamList params = catalog_all();
    // Bash splits words at colons. So the script reads the whole current word from the line, and then removes from each
    // completion the part that Bash has split off.
    fputs("_keysieve() {\n"
          "    local line=${COMP_LINE:0:COMP_POINT} files=yes flags words params previous\n"
          "    local word=${line##* }\n"
          "    line=${line% *}\n"
          "    previous=${line##* }\n"
          "    params='",
          stdout);
    for (int i = 1; i < params.count; i++) printf("--%s ", params.rows[i]->name);
    puts("'\n    case $([[ $line == *' '* ]] && echo \"${COMP_WORDS[1]}\") in");
    for (const Command *const *command = COMMANDS; *command; command++)
        if (*(*command)->name) write_command(*command);
    write_command(command_find(""));
    puts("    esac");
    write_values();
    puts("    [[ $word == -* ]] && words=$flags files=\n"
         "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$word\")\n"
         "    [[ $word == *:* ]] && COMPREPLY=(\"${COMPREPLY[@]#\"${word%:*}\":}\")\n"
         "    [[ $files && ${#COMPREPLY[@]} == 0 ]] && compopt -o default 2>/dev/null\n"
         "    return 0\n"
         "}\n"
         "complete -F _keysieve keysieve");
    return STATUS_OK;
}

const Command COMPLETION_COMMAND = {
    "completion", "", "Prints completion for bash; load it with 'source <(keysieve completion)'", .run = completion};
