#include "views/model/scoreboard.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/replay/cache_key.h"
#include "engine/workloads/model_source.h"

typedef struct ScoreEntry {
    int setting, group;
    uint64_t prompt; // a hash of its parameters
    uint64_t inputs; // and one of the files that it was made from
    int64_t run;
    bool is_cut, is_graded;
    double scores[SCORE_COUNT];
} ScoreEntry;

bool run_judges_model(const Result *run) {
    return !isnan(values_get(&run->metrics, "kl"));
}

bool run_is_graded(const Result *run) {
    if (settings_get(&run->facts, "scoring")) return settings_is(&run->facts, "scoring", "graded");
    // A run that was stored without the fact has only its scores to go by.
    const double own = values_get(&run->metrics, "accuracy"), dense = values_get(&run->metrics, "accuracy_dense");
    return (own > 0 && own < 1) || (dense > 0 && dense < 1);
}

// How the model is loaded belongs to the setting, and its other parameters to the prompt.
static bool is_of_prompt(const Param *row) {
    return param_word_index("device|dtype", row->name) < 0;
}

static Status find_setting(Scoreboard *board, const Result *run, int *place, Error *error) {
    static const char *const KEPT_FACTS[] = {"model", "device", "revision", "files_hash"};
    Settings params = run->params, facts = {0};
    for (const Param *row = MODEL_PARAMS; row->name; row++)
        if (is_of_prompt(row)) settings_remove(&params, row->name);
    for (int i = 0; i < COUNT_OF(KEPT_FACTS); i++) {
        const char *value = settings_get(&run->facts, KEPT_FACTS[i]);
        if (value) TRY(settings_set(&facts, KEPT_FACTS[i], value, error));
    }
    for (*place = 0; *place < board->setting_count; ++*place) {
        const Result *setting = board->settings[*place];
        if (settings_equal(&setting->params, &params) && settings_equal(&setting->facts, &facts)) return STATUS_OK;
    }
    if (*place == MOST_SETTINGS)
        return FAIL(error, STATUS_BAD_INPUT, "a table of over %d settings is too long: add a filter", MOST_SETTINGS);
    Result *setting = ARENA_NEW(&board->arena, Result, 1);
    TRY(arena_check(&board->arena, error));
    setting->params = params;
    setting->facts = facts;
    board->settings[board->setting_count++] = setting;
    return STATUS_OK;
}

static bool texts_equal(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static const char *keep_text(Arena *arena, const char *text) {
    return text ? arena_copy_text(arena, text) : NULL;
}

// A prompt without answers is in no group. Nor is one past the last group, which only table_of_tasks minds.
static int find_group(Scoreboard *board, const Result *run) {
    if (isnan(values_get(&run->metrics, "accuracy"))) return ALL_GROUPS;
    const char *name = settings_get(&run->facts, "dataset");
    if (!name) name = settings_get(&run->params, settings_get(&run->params, "prompts") ? "prompts" : "task");
    const char *benchmark = settings_get(&run->facts, "benchmark"), *keys = settings_get(&run->params, "keys");
    for (int place = 0; place < board->group_count; place++) {
        const TaskGroup *group = &board->groups[place];
        if (texts_equal(group->name, name) && texts_equal(group->benchmark, benchmark) &&
            texts_equal(group->keys, keys))
            return place;
    }
    if (board->group_count == MOST_TASK_GROUPS) return ALL_GROUPS;
    board->groups[board->group_count] = (TaskGroup){.name = keep_text(&board->arena, name),
                                                    .benchmark = keep_text(&board->arena, benchmark),
                                                    .keys = keep_text(&board->arena, keys)};
    return board->group_count++;
}

static void read_scores(const Result *run, double scores[SCORE_COUNT]) {
    const Values *metrics = &run->metrics;
    scores[SCORE_KL] = values_get(metrics, "kl");
    scores[SCORE_KL_P99] = values_get(metrics, "kl_p99");
    scores[SCORE_TOP1] = values_get(metrics, "top1");
    scores[SCORE_LOG_PERPLEXITY_RATIO] =
        log(values_get(metrics, "perplexity") / values_get(metrics, "perplexity_dense"));
    scores[SCORE_ACCURACY] = values_get(metrics, "accuracy");
    scores[SCORE_ACCURACY_DENSE] = values_get(metrics, "accuracy_dense");
    scores[SCORE_KEYS_READ] = values_get(metrics, "keys_read");
    scores[SCORE_BYTES_READ] = values_get(metrics, "bytes_read");
    scores[SCORE_KEYS] = settings_number(&run->facts, "keys", NAN);
}

Status scoreboard_add(Scoreboard *board, const Result *run, Error *error) {
    if (board->count == board->capacity) {
        const int capacity = 2 * board->capacity + 64;
        ScoreEntry *grown = realloc(board->entries, (size_t)capacity * sizeof *grown);
        if (!grown) return FAIL(error, STATUS_FAILED, "out of memory");
        board->entries = grown;
        board->capacity = capacity;
    }
    ScoreEntry entry = {.group = find_group(board, run),
                        .inputs = key_with_text(0, settings_get(&run->facts, "input_hash")),
                        .run = run->id,
                        .is_cut = settings_get(&run->facts, "cut") != NULL,
                        .is_graded = run_is_graded(run)};
    TRY(find_setting(board, run, &entry.setting, error));
    for (const Param *row = MODEL_PARAMS; row->name; row++)
        if (is_of_prompt(row)) entry.prompt = key_with_text(entry.prompt, settings_get(&run->params, row->name));
    read_scores(run, entry.scores);
    board->entries[board->count++] = entry;
    return arena_check(&board->arena, error);
}

// By setting, then by prompt, and then the newest first.
static int compare_entries(const void *left, const void *right) {
    const ScoreEntry *a = left, *b = right;
    if (a->setting != b->setting) return a->setting - b->setting;
    if (a->prompt != b->prompt) return a->prompt < b->prompt ? -1 : 1;
    return (a->run < b->run) - (a->run > b->run);
}

static void drop_superseded(Scoreboard *board) {
    int kept = 1;
    qsort(board->entries, (size_t)board->count, sizeof *board->entries, compare_entries);
    for (int i = 1; i < board->count; i++) {
        const ScoreEntry *last = &board->entries[kept - 1], *entry = &board->entries[i];
        if (entry->setting != last->setting || entry->prompt != last->prompt) board->entries[kept++] = *entry;
    }
    board->count = kept;
}

Status scoreboard_finish(Scoreboard *board, Error *error) {
    if (!board->count) return FAIL(error, STATUS_BAD_INPUT, "none of these runs is one of 'keysieve evaluate'");
    drop_superseded(board);
    // Two models differ in their inputs, of course, so those are compared only between settings of one model.
    uint64_t prompts[MOST_SETTINGS] = {0}, inputs[MOST_SETTINGS] = {0};
    int cut[MOST_SETTINGS] = {0};
    for (const ScoreEntry *entry = board->entries; entry < board->entries + board->count; entry++) {
        prompts[entry->setting] += entry->prompt;
        inputs[entry->setting] += entry->inputs;
        cut[entry->setting] += entry->is_cut;
    }
    const char *source = settings_get(&board->settings[0]->params, "source");
    for (int i = 0; i < board->setting_count; i++) {
        const bool shares_model = settings_is(&board->settings[i]->params, "source", source);
        board->prompts_differ |= prompts[i] != prompts[0] || (shares_model && inputs[i] != inputs[0]);
        board->cut_count = MAX(board->cut_count, cut[i]);
    }
    board->scratch = ARENA_NEW(&board->arena, double, 2 * (size_t)board->count);
    return arena_check(&board->arena, error);
}

void scoreboard_free(Scoreboard *board) {
    free(board->entries);
    arena_free(&board->arena);
    memset(board, 0, sizeof *board);
}

static bool is_among(const ScoreEntry *entry, int setting, int group) {
    return entry->setting == setting && (group == ALL_GROUPS || entry->group == group);
}

static int gather(const Scoreboard *board, int setting, int group, Score score, double *values) {
    int count = 0;
    for (const ScoreEntry *entry = board->entries; entry < board->entries + board->count; entry++)
        if (is_among(entry, setting, group)) values[count++] = entry->scores[score];
    return count;
}

static bool has_graded(const Scoreboard *board, int setting, int group) {
    for (const ScoreEntry *entry = board->entries; entry < board->entries + board->count; entry++)
        if (is_among(entry, setting, group) && entry->is_graded) return true;
    return false;
}

Interval scoreboard_mean(const Scoreboard *board, int setting, int group, Score score) {
    const int count = gather(board, setting, group, score, board->scratch);
    return score == SCORE_ACCURACY ? interval_of_scores(board->scratch, count, has_graded(board, setting, group))
                                   : interval_of_mean(board->scratch, count);
}

Interval scoreboard_accuracy_change(const Scoreboard *board, int setting) {
    double *own = board->scratch, *dense = board->scratch + board->count;
    gather(board, setting, ALL_GROUPS, SCORE_ACCURACY_DENSE, dense);
    const int count = gather(board, setting, ALL_GROUPS, SCORE_ACCURACY, own);
    return interval_of_difference(own, dense, count, has_graded(board, setting, ALL_GROUPS));
}

Names scoreboard_varying(const Scoreboard *board) {
    const Names varying = runs_varying((Runs){board->setting_count, (const Result *const *)board->settings});
    Names names = {2, {"method", "budget"}};
    for (int i = 0; i < varying.count; i++) names_add(&names, varying.items[i]);
    return names;
}
