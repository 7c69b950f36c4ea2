#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "app/cli/command.h"
#include "app/cli/warning.h"
#include "cuda/cuda_backend.h"
#include "engine/base/spelling.h"
#include "engine/base/value_list.h"
#include "experiments/scripts.h"
#include "views/format.h"

enum { MOST_FLAGS = 32, FIRST_CODE = 256 };

typedef struct {
    int count, own; // the first `own` are the command's flags, and the rest are parameters
    struct option longs[MOST_FLAGS + MOST_PARAMS + 1];
    char letters[MOST_FLAGS], shorts[2 * MOST_FLAGS + 2];
} Options;

static void add_option(Options *options, const char *name, bool takes_value) {
    options->longs[options->count] =
        (struct option){name, takes_value ? required_argument : no_argument, NULL, FIRST_CODE + options->count};
    options->count++;
}

static void add_flag(Options *options, const Flag *flag) {
    options->letters[options->own++] = flag->letter;
    add_option(options, flag->name, flag->value != NULL);
    if (flag->letter) sprintf(options->shorts + strlen(options->shorts), "%c%s", flag->letter, flag->value ? ":" : "");
}

static void list_options(const Command *command, Options *options) {
    *options = (Options){.shorts = ":"};
    add_flag(options, &(Flag){.name = "help", .letter = 'h'});
    for (const Flag *flag = command->flags; flag && flag->name; flag++) add_flag(options, flag);
    const ParamList params = command->takes_params ? catalog_all() : (ParamList){0};
    for (int i = 0; i < params.count; i++)
        if (strcmp(params.rows[i]->name, "source") != 0) add_option(options, params.rows[i]->name, true);
}

// getopt_long takes abbreviations, which the next new flag would make ambiguous and so break a script.
static Status check_spelled_out(const char *word, const char *name, Error *error) {
    const int length = (int)strcspn(word, "=");
    if (length == (int)strlen(name) + 2) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "there is no flag %.*s; did you mean --%s?", length, word, name);
}

static Status refuse_flag(const Command *command, const Options *options, int code, const char *word, Error *error) {
    if (code == ':') return FAIL(error, STATUS_BAD_INPUT, "%s needs a value", word);
    if (optopt >= FIRST_CODE)
        return FAIL(error, STATUS_BAD_INPUT, "%.*s takes no value", (int)strcspn(word, "="), word);
    const char letter[] = {'-', (char)optopt, '\0'}, *gap = *command->name ? " " : "";
    const Label typed = label_of("%.*s", (int)strcspn(word, "="), word);
    Suggestion suggestion = {typed.text};
    for (int i = 0; i < options->count && !optopt; i++)
        suggestion_consider(&suggestion, label_of("--%s", options->longs[i].name).text);
    if (*suggestion.question)
        return FAIL(error, STATUS_BAD_INPUT, "there is no flag %s here%s", word, suggestion.question);
    return FAIL(error, STATUS_BAD_INPUT, "there is no flag %s here; see 'keysieve help%s%s'", optopt ? letter : word,
                gap, command->name);
}

static Status check_operands(const Command *command, const Arguments *arguments, Error *error) {
    if (arguments->count > command->most)
        return FAIL(error, STATUS_BAD_INPUT, "'%s' is one word too many; usage: keysieve %s %s",
                    arguments->operands[command->most], command->name, command->operands);
    if (arguments->count < command->fewest)
        return FAIL(error, STATUS_BAD_INPUT, "%s needs %s", command->name, command->operands);
    return STATUS_OK;
}

static Status take_flag(Settings *flags, const char *name, const char *value, Error *error) {
    const char *earlier = settings_get(flags, name);
    if (earlier && strcmp(earlier, value) != 0)
        print_warning("--%s is given twice, so '%s' replaces '%s'", name, value, earlier);
    return settings_set(flags, name, value, error);
}

static Status take_param(Settings *params, const char *name, const char *value, Error *error) {
    const ParamList rows = catalog_all();
    const Param *row = catalog_find(&rows, name);
    const char *earlier = settings_get(params, name);
    Error doubt;
    if (value_list_is_doubtful(row, value, &doubt)) print_warning("--%s: %s", name, doubt.message);
    if (strcmp(name, "script") == 0) TRY(scripts_allow(value, error));
    if (!earlier || !row->is_repeatable) return take_flag(params, name, value, error);
    SCOPED_ARENA(arena);
    const char *joined = arena_print(&arena, "%s,%s", earlier, value);
    TRY(arena_check(&arena, error));
    return settings_set(params, name, joined, error);
}

Status arguments_parse(const Command *command, int count, char **words, Arguments *arguments, Error *error) {
    Options options;
    list_options(command, &options);
    *arguments = (Arguments){0};
    optind = 0;
    for (int code; (code = getopt_long(count, words, options.shorts, options.longs, NULL)) != -1;) {
        const char *last = words[optind - 1];
        if (code == '?' || code == ':') return refuse_flag(command, &options, code, last, error);
        int place = code - FIRST_CODE;
        if (code < FIRST_CODE)
            for (place = 0; options.letters[place] != code;) place++;
        const char *name = options.longs[place].name;
        if (code >= FIRST_CODE) TRY(check_spelled_out(optarg == last ? words[optind - 2] : last, name, error));
        TRY(place < options.own ? take_flag(&arguments->flags, name, optarg ? optarg : "", error)
                                : take_param(&arguments->params, name, optarg, error));
    }
    arguments->count = count - optind;
    arguments->operands = words + optind;
    return arguments_have(arguments, "help") ? STATUS_OK : check_operands(command, arguments, error);
}

Status arguments_integer(const Arguments *arguments, const char *flag, int low, int high, int *number, Error *error) {
    if (!arguments_have(arguments, flag)) return STATUS_OK;
    char canonical[PARAM_TEXT_SIZE];
    const Param row = {.name = flag, .type = PARAM_COUNT, .low = low, .high = high};
    TRY(param_parse(&row, settings_get(&arguments->flags, flag), canonical, error));
    *number = (int)strtol(canonical, NULL, 10);
    return STATUS_OK;
}

Status arguments_word(const Arguments *arguments, const char *flag, const char *words, int *index, Error *error) {
    if (!arguments_have(arguments, flag)) return STATUS_OK;
    char canonical[PARAM_TEXT_SIZE];
    const Param row = {.name = flag, .type = PARAM_CHOICE, .words = words};
    TRY(param_parse(&row, settings_get(&arguments->flags, flag), canonical, error));
    *index = param_word_index(words, canonical);
    return STATUS_OK;
}

Status arguments_run_id(const char *word, int64_t *id, Error *error) {
    const char *digits = word + (*word == '#');
    if (!*digits || strspn(digits, "0123456789") != strlen(digits) || strlen(digits) > 18)
        return FAIL(error, STATUS_BAD_INPUT, "'%s' is not the number of a run", word);
    *id = strtoll(digits, NULL, 10);
    return STATUS_OK;
}

Status arguments_settings(const Arguments *arguments, const char *source, Settings *given, Error *error) {
    *given = arguments->params;
    if (source) TRY(settings_set(given, "source", source, error));
    return workbench_make_paths_absolute(given, error);
}

Status arguments_model_lists(const Arguments *arguments, Settings *lists, Error *error) {
    SCOPED_ARENA(arena);
    *lists = arguments->params;
    const char *texts = settings_get(lists, "text");
    if (arguments->count > 1 && !texts)
        return FAIL(error, STATUS_BAD_INPUT, "'%s' is one word too many; this takes one model", arguments->operands[1]);
    for (int i = 1; texts && i < arguments->count; i++)
        texts = arena_print(&arena, "%s,%s", texts, arguments->operands[i]);
    TRY(arena_check(&arena, error));
    return texts ? settings_set(lists, "text", texts, error) : STATUS_OK;
}

Status arguments_check_applied(const Settings *typed, const Settings *resolved, Error *error) {
    const char *method = settings_get(resolved, "method");
    for (Setting each = {0}; settings_next(typed, &each);)
        if (!catalog_applied(resolved, each.name))
            return FAIL(error, STATUS_BAD_INPUT, "--%s does not apply to %s%s%s", each.name, method ? method : "",
                        method ? " on " : "", settings_get(resolved, "source"));
    return STATUS_OK;
}

Status arguments_open_workbench(const Arguments *arguments, Workbench *workbench, Error *error) {
    return workbench_open(workbench, settings_get(&arguments->flags, "db"), cuda_backend_open, error);
}

Status arguments_open_store(const Arguments *arguments, Workbench *workbench, Error *error) {
    *workbench = (Workbench){0};
    return store_open(settings_get(&arguments->flags, "db"), &workbench->store, error);
}
