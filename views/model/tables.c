#include <math.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "views/model/scoreboard.h"
#include "views/text.h"

typedef struct {
    const char *heading, *name; // for people and for programs
    Score score;
    Unit unit;
    bool has_interval;
    bool is_change; // from dense attention's accuracy
} ScoreColumn;

static const ScoreColumn COLUMNS[] = {
    {"KL", "kl", SCORE_KL, UNIT_NUMBER, .has_interval = true},
    {"KL p99", "kl_p99", SCORE_KL_P99, UNIT_NUMBER},
    {"agreement", "top1", SCORE_TOP1, UNIT_FRACTION, .has_interval = true},
    {"perplexity", "perplexity_ratio", SCORE_LOG_PERPLEXITY_RATIO, UNIT_RATIO},
    {"accuracy", "accuracy", SCORE_ACCURACY, UNIT_FRACTION, .has_interval = true},
    {"vs dense", "accuracy_change", SCORE_ACCURACY, UNIT_FRACTION, .has_interval = true, .is_change = true},
    {"keys read", "keys_read", SCORE_KEYS_READ, UNIT_COUNT},
    {"bytes read", "bytes_read", SCORE_BYTES_READ, UNIT_BYTES},
};

static Interval measure(const Scoreboard *board, int setting, const ScoreColumn *column) {
    if (column->is_change) {
        const bool is_baseline = settings_is(&board->settings[setting]->params, "method", "dense");
        return is_baseline ? interval_of_mean(NULL, 0) : scoreboard_accuracy_change(board, setting);
    }
    Interval interval = scoreboard_mean(board, setting, ALL_GROUPS, column->score);
    if (column->score == SCORE_LOG_PERPLEXITY_RATIO) interval.mean = exp(interval.mean);
    return interval;
}

static bool is_shown(const Scoreboard *board, const ScoreColumn *column) {
    for (int setting = 0; setting < board->setting_count; setting++)
        if (measure(board, setting, column).count) return true;
    return false;
}

// "0.412 ± 0.061", or for a binomial interval "0.667 [0.44, 0.84]".
static Label describe(const ScoreColumn *column, Interval interval) {
    Label label = column->is_change ? label_of("%+.3f", interval.mean) : format_value(column->unit, interval.mean);
    if (interval.is_binomial)
        text_append(label.text, sizeof label.text, column->is_change ? " [%+.2f, %+.2f]" : " [%.2f, %.2f]",
                    interval.low, interval.high);
    else if (!isnan(interval.low))
        text_append(label.text, sizeof label.text, " ± %s",
                    format_value(column->unit, interval.high - interval.mean).text);
    return label;
}

// Fills the table's columns from `place` on, and returns the next one.
static int fill_column(const Scoreboard *board, const ScoreColumn *column, bool spread_out, int place, Table *table) {
    const bool has_ends = spread_out && column->has_interval;
    table_set_text(table, 0, place, column->heading, column->name);
    if (has_ends) {
        table_set_text(table, 0, place + 1, label_of("%s_low", column->name).text, NULL);
        table_set_text(table, 0, place + 2, label_of("%s_high", column->name).text, NULL);
    }
    for (int setting = 0; setting < board->setting_count; setting++) {
        const Interval interval = measure(board, setting, column);
        if (!interval.count) continue;
        if (column->has_interval && !spread_out)
            table_set_text(table, 1 + setting, place, describe(column, interval).text, NULL);
        else
            table_set_number(table, 1 + setting, place, column->unit, interval.mean);
        if (!has_ends) continue;
        table_set_number(table, 1 + setting, place + 1, column->unit, interval.low);
        table_set_number(table, 1 + setting, place + 2, column->unit, interval.high);
    }
    return place + (has_ends ? 3 : 1);
}

// The first two columns: each setting, and the number of its prompts that have this score.
static void fill_settings(const Scoreboard *board, const char *heading, Score counted, Table *table) {
    const Names varying = scoreboard_varying(board);
    table_set_text(table, 0, 0, heading, NULL);
    table_set_text(table, 0, 1, "prompts", NULL);
    for (int setting = 0; setting < board->setting_count; setting++) {
        table_set_text(table, 1 + setting, 0, run_label(board->settings[setting], &varying).text, NULL);
        table_set_number(table, 1 + setting, 1, UNIT_COUNT, scoreboard_mean(board, setting, ALL_GROUPS, counted).count);
    }
}

Status table_of_settings(const Scoreboard *board, bool spread_out, Table *table, Error *error) {
    int columns = 2;
    for (const ScoreColumn *column = COLUMNS; column < COLUMNS + COUNT_OF(COLUMNS); column++)
        if (is_shown(board, column)) columns += spread_out && column->has_interval ? 3 : 1;
    TRY(table_create(table, 1 + board->setting_count, columns, error));
    fill_settings(board, "setting", SCORE_KL, table);
    int place = 2;
    for (const ScoreColumn *column = COLUMNS; column < COLUMNS + COUNT_OF(COLUMNS); column++)
        if (is_shown(board, column)) place = fill_column(board, column, spread_out, place, table);
    return arena_check(&table->arena, error);
}

// Equal texts give that text, and others NULL.
static const char *shared(const char *so_far, const char *text) {
    return so_far && text && strcmp(so_far, text) == 0 ? text : NULL;
}

static Label name_group(const TaskGroup *group) {
    Label label = {0};
    const Label name = format_setting(group->name ? group->name : ""),
                keys = format_setting(group->keys ? group->keys : "");
    const char *parts[] = {group->benchmark ? group->benchmark : "", name.text, keys.text};
    for (int i = 0; i < COUNT_OF(parts); i++)
        if (*parts[i]) text_append(label.text, sizeof label.text, "%s%s", *label.text ? " " : "", parts[i]);
    return label;
}

static void set_percent(Table *table, int row, int column, double share) {
    if (isnan(share)) return;
    table_set_number(table, row, column, UNIT_NUMBER, 100 * share);
    table_field(table, row, column)->text = arena_print(&table->arena, "%.1f", 100 * share);
}

Status table_of_tasks(const Scoreboard *board, Table *table, Error *error) {
    if (!board->group_count) return FAIL(error, STATUS_BAD_INPUT, "none of these prompts has answers to score");
    if (board->group_count == MOST_TASK_GROUPS)
        return FAIL(error, STATUS_BAD_INPUT, "a table of %d tasks or more is too wide: add a filter", MOST_TASK_GROUPS);
    // The corner says what all the groups share, and each heading says the rest.
    TaskGroup corner = {.benchmark = board->groups[0].benchmark, .keys = board->groups[0].keys};
    for (int group = 0; group < board->group_count; group++) {
        corner.benchmark = shared(corner.benchmark, board->groups[group].benchmark);
        corner.keys = shared(corner.keys, board->groups[group].keys);
    }
    TRY(table_create(table, 1 + board->setting_count, 3 + board->group_count, error));
    fill_settings(board, corner.benchmark || corner.keys ? name_group(&corner).text : "setting", SCORE_ACCURACY, table);
    for (int group = 0; group < board->group_count; group++) {
        TaskGroup own = board->groups[group];
        if (corner.benchmark) own.benchmark = NULL;
        if (corner.keys) own.keys = NULL;
        table_set_text(table, 0, 2 + group, name_group(&own).text, NULL);
    }
    table_set_text(table, 0, table->columns - 1, "mean", NULL);
    for (int setting = 0; setting < board->setting_count; setting++) {
        double sum = 0; // A setting that lacks a group has no mean.
        for (int group = 0; group < board->group_count; group++) {
            const double accuracy = scoreboard_mean(board, setting, group, SCORE_ACCURACY).mean;
            set_percent(table, 1 + setting, 2 + group, accuracy);
            sum += accuracy;
        }
        set_percent(table, 1 + setting, table->columns - 1, sum / board->group_count);
    }
    return arena_check(&table->arena, error);
}
