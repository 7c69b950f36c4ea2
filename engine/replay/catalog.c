#include "engine/replay/catalog.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "engine/base/spelling.h"
#include "engine/base/value_list.h"
#include "engine/methods/method.h"
#include "engine/replay/by_layer.h"
#include "engine/replay/plan_file.h"
#include "engine/workloads/model_source.h"

enum { WORDS_SIZE = 512, ANY_KIND = KIND_INDEXER + 1 };

// Filled once from the registries.
static char source_words[WORDS_SIZE], method_words[ANY_KIND + 1][WORDS_SIZE], model_method_words[WORDS_SIZE];
static pthread_once_t words_filled = PTHREAD_ONCE_INIT;

static const Param SOURCE = {"source",
                             PARAM_PATH,
                             STAGE_WORKLOAD,
                             "gen:needle",
                             .words = source_words,
                             .help = "a file, a folder, a built-in sample or a generator"};

static const char METHOD_HELP[] = "how keys are chosen";
static const Param METHOD[] = {
    [KIND_ATTENTION] = {"method", PARAM_CHOICE, STAGE_INDEX, "binarypc", .words = method_words[KIND_ATTENTION],
                        .help = METHOD_HELP},
    [KIND_INDEXER] = {"method", PARAM_CHOICE, STAGE_INDEX, "dosa", .words = method_words[KIND_INDEXER],
                      .help = METHOD_HELP},
    [ANY_KIND] = {"method", PARAM_CHOICE, STAGE_INDEX, NULL, .words = method_words[ANY_KIND],
                  .help = "how keys are chosen: binarypc by default, or dosa for an indexer"},
};

static const Param MODEL_METHOD = {
    "method", PARAM_CHOICE, STAGE_INDEX, "binarypc", .words = model_method_words, .help = METHOD_HELP};

static const Param COMMON[] = {
    {"layer", PARAM_COUNT, STAGE_WORKLOAD, "all", 0, 1 << 16, "all", "all|0|1|2|3|4|5|6|7|8|12|16|20|24|28|31", NULL,
     "the layers to run, by their numbers in the model; a sweep runs each on its own", .is_set = true},
    {"queries", PARAM_COUNT, STAGE_WORKLOAD, "auto", 1, MOST_KEYS, "auto", "auto|1|4|16|64|256|1024|4096", "queries",
     "last queries to evaluate; auto is 64 for attention and all for an indexer"},
    BACKEND_PARAM,
    {"timing", PARAM_CHOICE, STAGE_MEASURE, "quick", .words = "off|quick|full",
     .help = "how long to spend on timing; full is for figures that go into a report"},
    {"cache", PARAM_CHOICE, STAGE_MEASURE, "cold", .words = "cold|warm",
     .help = "whether a timed step may find its inputs in the processor's caches"},
    {0},
};

static const Param ATTENTION[] = {
    {"skip-queries", PARAM_COUNT, STAGE_WORKLOAD, NULL, 0, MOST_KEYS, NULL, "0|16|32|64", "queries",
     "last queries to leave out, so that a choice can be confirmed on them"},
    {"plan", PARAM_PATH, STAGE_INDEX, .is_repeatable = true,
     .help = "a plan file, which stands for a method's flags; those that are given beside it replace its own"},
    DENSE_LAYERS_PARAM,
    {"by-layer", PARAM_TEXT, STAGE_STEP,
     .help = "settings of their own for some layers, as in '0,1:method=dense;7:budget=8%'"},
    {"short-keys", PARAM_COUNT, STAGE_WORKLOAD, NULL, 1, MOST_KEYS, NULL, "1024|4096|16384|65536", "keys",
     "requests after the first keep only so many last keys, which makes a ragged batch"},
    {"cache-page", PARAM_COUNT, STAGE_MEASURE, NULL, 1, 1 << 16, NULL, "1|16|64|256", "keys",
     "lay the KV cache out in shuffled pages of so many keys, as a serving engine does"},
    {0},
};

static const Param INDEXER[] = {
    {"top-k", PARAM_COUNT, STAGE_PLAN, "2048", 1, 1 << 20, NULL, "16|32|64|128|256|512|1024|2048|4096", "keys",
     "keys that each query selects"},
    {"phase", PARAM_CHOICE, STAGE_PLAN, "prefill", .words = "prefill|decode",
     .help = "run the queries as one chunk, or one step after another"},
    {0},
};

static void add_word(char *words, const char *word) {
    const size_t used = strlen(words);
    snprintf(words + used, WORDS_SIZE - used, "%s%s", used > 0 ? "|" : "", word);
}

// Imported choices belong to a recording's queries, and a model makes its own.
static bool runs_in_model(const Method *method) {
    return method->kind == KIND_ATTENTION && strcmp(method->name, "imported") != 0;
}

static void fill_words(void) {
    for (int i = 0; workload_builtin(i); i++) add_word(source_words, workload_builtin(i));
    for (int i = 0; method_at(i); i++) {
        add_word(method_words[method_at(i)->kind], method_at(i)->name);
        add_word(method_words[ANY_KIND], method_at(i)->name);
        if (runs_in_model(method_at(i))) add_word(model_method_words, method_at(i)->name);
    }
}

// Whether the row is the same choice as the other, with more words at its end.
static bool extends_choice(const Param *row, const Param *other) {
    if (row->type != PARAM_CHOICE || other->type != PARAM_CHOICE || strcmp(row->name, other->name) != 0) return false;
    const size_t length = strlen(other->words);
    return strncmp(row->words, other->words, length) == 0 && row->words[length] == '|';
}

// Keeps the list in order of stage, and in order of arrival within one.
static void add_row(ParamList *list, const Param *row) {
    if (catalog_find(list, row->name) || list->count == MOST_PARAMS) return;
    int place = list->count++;
    for (; place > 0 && list->rows[place - 1]->stage > row->stage; place--) list->rows[place] = list->rows[place - 1];
    list->rows[place] = row;
}

static void add_table(ParamList *list, const Param *table) {
    for (; table && table->name; table++) add_row(list, table);
}

static void add_method(ParamList *list, const Method *method) {
    for (int i = 0; i < METHOD_TABLES; i++)
        for (const Param *row = method->params[i]; row && row->name; row++) {
            for (int place = 0; place < list->count; place++)
                if (extends_choice(row, list->rows[place])) list->rows[place] = row;
            add_row(list, row);
        }
}

static const Method *find_typed_method(const char *typed) {
    int place = 0;
    while (method_at(place) && !spelling_matches(typed, method_at(place)->name)) place++;
    return method_at(place);
}

ParamList catalog_all(void) {
    pthread_once(&words_filled, fill_words);
    ParamList list = {.count = 1, .rows = {&SOURCE}};
    add_table(&list, COMMON);
    for (int i = 0; workload_params_at(i); i++) add_table(&list, workload_params_at(i));
    add_table(&list, MODEL_PARAMS);
    add_row(&list, &METHOD[ANY_KIND]);
    add_table(&list, INDEXER);
    for (int i = 0; method_at(i); i++) add_method(&list, method_at(i));
    add_table(&list, ATTENTION);
    return list;
}

// A model's prompt takes the place of a replay's layers and queries, and its run has no use for the timer's rows.
static ParamList adapt_to_model(const ParamList *replay) {
    ParamList list = {.count = 1, .rows = {&SOURCE}};
    add_table(&list, MODEL_PARAMS);
    add_row(&list, &MODEL_METHOD);
    for (int i = 0; i < replay->count; i++) {
        const Param *row = replay->rows[i];
        if ((row->stage != STAGE_WORKLOAD && row->stage != STAGE_MEASURE) || strcmp(row->name, "backend") == 0)
            add_row(&list, row);
    }
    return list;
}

ParamList catalog_for(const Settings *settings, Kind kind) {
    pthread_once(&words_filled, fill_words);
    const char *source = settings_get(settings, "source"), *name = settings_get(settings, "method");
    const Method *method = name ? find_typed_method(name) : NULL;
    ParamList list = {.count = 1, .rows = {&SOURCE}};
    add_table(&list, workload_params(source ? source : SOURCE.initial));
    add_row(&list, &METHOD[kind]);
    add_table(&list, kind == KIND_ATTENTION ? ATTENTION : INDEXER);
    add_method(&list, method && method->kind == kind ? method : method_find(METHOD[kind].initial));
    add_table(&list, COMMON);
    return model_source_name(source) ? adapt_to_model(&list) : list;
}

ParamList catalog_of_model(const char *left_out) {
    ParamList list = catalog_for(&(Settings){0}, KIND_ATTENTION);
    for (int i = 0; method_at(i); i++)
        if (runs_in_model(method_at(i))) add_method(&list, method_at(i));
    const ParamList adapted = adapt_to_model(&list);
    ParamList kept = {0};
    for (int i = 0; i < adapted.count; i++)
        if (param_word_index(left_out, adapted.rows[i]->name) < 0) add_row(&kept, adapted.rows[i]);
    return kept;
}

const Param *catalog_find(const ParamList *list, const char *name) {
    for (int i = 0; i < list->count; i++)
        if (strcmp(list->rows[i]->name, name) == 0) return list->rows[i];
    return NULL;
}

static Status check_names(const Settings *given, Kind kind, Error *error) {
    static const char *const KINDS[] = {"attention", "indexer"};
    const ParamList all = catalog_all();
    for (Setting each = {0}; settings_next(given, &each);)
        if (!catalog_find(&all, each.name))
            return FAIL(error, STATUS_BAD_INPUT, "there is no parameter --%s", each.name);
    const char *method = settings_get(given, "method");
    Kind needed = kind;
    if (method && catalog_method_kind(method, &needed) && needed != kind)
        return FAIL(error, STATUS_BAD_INPUT, "--method %s needs an %s workload, and this %s workload takes %s", method,
                    KINDS[needed], KINDS[kind], method_words[kind]);
    return STATUS_OK;
}

Status catalog_resolve(const Settings *given, Kind kind, Settings *resolved, Error *error) {
    Settings typed = *given;
    if (kind == KIND_ATTENTION) TRY(plan_file_expand(&typed, error));
    TRY(check_names(&typed, kind, error));
    const ParamList list = catalog_for(&typed, kind);
    Settings settings = {0};
    for (int i = 0; i < list.count; i++) {
        const Param *row = list.rows[i];
        const char *text = settings_get(&typed, row->name);
        char canonical[PARAM_TEXT_SIZE];
        if (text) TRY(value_parse(row, text, canonical, error));
        if (text || row->initial) TRY(settings_set(&settings, row->name, text ? canonical : row->initial, error));
    }
    TRY(by_layer_resolve(&settings, error));
    *resolved = settings;
    return STATUS_OK;
}

bool catalog_applied(const Settings *resolved, const char *name) {
    const bool is_attention = settings_get(resolved, "dense-layers") != NULL;
    return settings_get(resolved, name) || (is_attention && param_word_index("plan|by-layer", name) >= 0);
}

bool catalog_is_of_method(const Param *row) {
    return row->stage != STAGE_WORKLOAD && row->stage != STAGE_MEASURE;
}

Settings catalog_without_method(const Settings *settings) {
    const ParamList all = catalog_all();
    Settings rest = *settings;
    for (Setting each = {0}; settings_next(settings, &each);) {
        const Param *row = catalog_find(&all, each.name);
        if (row && catalog_is_of_method(row)) settings_remove(&rest, each.name);
    }
    return rest;
}

bool catalog_method_kind(const char *method, Kind *kind) {
    const Method *found = find_typed_method(method);
    if (found) *kind = found->kind;
    return found != NULL;
}
