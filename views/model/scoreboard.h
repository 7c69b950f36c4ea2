// A model's runs by setting and prompt. It takes them one at a time and keeps only a few numbers of each.
#pragma once

#include "views/interval.h"
#include "views/table.h"

// What is kept of a run. One that it lacks is NaN.
typedef enum {
    SCORE_KL,
    SCORE_KL_P99,
    SCORE_TOP1,
    SCORE_LOG_PERPLEXITY_RATIO, // the method's perplexity over dense attention's
    SCORE_ACCURACY,
    SCORE_ACCURACY_DENSE,
    SCORE_KEYS_READ,
    SCORE_BYTES_READ,
    SCORE_KEYS,
    SCORE_COUNT,
} Score;

// Prompts of one task, or of one benchmark's data set, and of one --keys.
typedef struct {
    const char *name;
    const char *benchmark; // such as "RULER-style"; NULL if it has none
    const char *keys;      // NULL where --keys was not given
} TaskGroup;

enum { MOST_SETTINGS = 1024, MOST_TASK_GROUPS = 150, ALL_GROUPS = -1 };

// A zeroed one is empty.
typedef struct {
    int setting_count, group_count;
    Result *settings[MOST_SETTINGS]; // in order of arrival; each is a run without its prompt and its values
    TaskGroup groups[MOST_TASK_GROUPS];
    int count, capacity;
    struct ScoreEntry *entries;
    // scoreboard_finish sets these.
    int cut_count;       // the most prompts that one setting had cut to fit
    bool prompts_differ; // from setting to setting
    double *scratch;     // [2, count]
    Arena arena;
} Scoreboard;

#define SCOPED_SCOREBOARD(name) SCOPED(scoreboard_free) Scoreboard name = {0}

// Whether the run compared a model's predictions under a method with its own. Others have no place on a scoreboard.
bool run_judges_model(const Result *run);

// Whether its task's scorer can give part of a point, as ROUGE does, even if this reply happened to get 0 or 1.
bool run_is_graded(const Result *run);

Status scoreboard_add(Scoreboard *board, const Result *run, Error *error);

// Call it after the last run. Of several runs of one prompt under one setting, only the newest stays.
Status scoreboard_finish(Scoreboard *board, Error *error);
void scoreboard_free(Scoreboard *board);

// Over one setting's prompts, in one group or in ALL_GROUPS.
Interval scoreboard_mean(const Scoreboard *board, int setting, int group, Score score);

// The accuracy less that of dense attention on the same prompts.
Interval scoreboard_accuracy_change(const Scoreboard *board, int setting);

// What sets the settings apart. The method is always among it, and so is the budget.
Names scoreboard_varying(const Scoreboard *board);

// A row for each setting: its divergence, its accuracy and the keys and bytes that it reads. If `spread_out`, the ends
// of each interval have columns of their own, for programs.
Status table_of_settings(const Scoreboard *board, bool spread_out, Table *table, Error *error);

// A row for each setting and a column for each group, of accuracy in percent, and then the mean of the groups.
Status table_of_tasks(const Scoreboard *board, Table *table, Error *error);

// KL against the budget on logarithmic axes, with a line for each combination of the other parameters.
Status chart_divergence(Runs runs, Chart *chart, Error *error);
