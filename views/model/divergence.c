#include <inttypes.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "views/charts/building.h"
#include "views/model/scoreboard.h"
#include "views/text.h"

// Each setting's budget, or NULL if it has none or a KL of 0, which a logarithmic axis cannot show. Where some budgets
// are counts, the shares become counts too, of the prompts' mean length.
static Status list_budgets(const Scoreboard *board, Arena *arena, const char *budgets[MOST_SETTINGS], int *exact,
                           Error *error) {
    bool has_count = false;
    for (int i = 0; i < board->setting_count; i++) {
        budgets[i] = settings_get(&board->settings[i]->params, "budget");
        if (budgets[i] && scoreboard_mean(board, i, ALL_GROUPS, SCORE_KL).mean <= 0) {
            budgets[i] = NULL;
            ++*exact;
        }
        has_count |= budgets[i] && !strchr(budgets[i], '%');
    }
    for (int i = 0; i < board->setting_count && has_count; i++) {
        const double keys = scoreboard_mean(board, i, ALL_GROUPS, SCORE_KEYS).mean;
        if (budgets[i]) budgets[i] = arena_print(arena, "%" PRId64, param_amount_up(budgets[i], (int64_t)keys));
    }
    return arena_check(arena, error);
}

static Status make_budget_axis(const char *const *budgets, int count, Chart *chart, Error *error) {
    const char *present[MOST_SETTINGS];
    int used = 0;
    for (int i = 0; i < count; i++)
        if (budgets[i]) present[used++] = budgets[i];
    if (!used) return FAIL(error, STATUS_BAD_INPUT, "none of these runs has both a budget and a KL above 0");
    TRY(parameter_axis(&chart->arena, "budget", present, used, true, &chart->x, error));
    chart->x.log = chart->x.places != NULL;
    return STATUS_OK;
}

// Takes the budgets of all the settings that belong on the line of the `first` one.
static Status add_line(const Scoreboard *board, const char **budgets, int first, Chart *chart, Error *error) {
    Names parting = scoreboard_varying(board);
    names_remove(&parting, "budget");
    Trace *trace = NULL;
    const Runs settings = {board->setting_count, (const Result *const *)board->settings};
    TRY(chart_add_trace(chart, run_label_telling(settings, board->settings[first], &parting).text, TRACE_POINTS,
                        board->setting_count, &trace, error));
    for (int i = first; i < board->setting_count; i++) {
        if (!budgets[i] || !runs_agree(board->settings[first], board->settings[i], &parting)) continue;
        const Interval kl = scoreboard_mean(board, i, ALL_GROUPS, SCORE_KL);
        const int index = parameter_index(&chart->x, budgets[i]);
        trace->points[trace->count++] = (Point){.x = chart->x.places ? chart->x.places[index] : index,
                                                .y = kl.mean,
                                                .error = kl.count > 1 ? kl.high - kl.mean : 0};
        budgets[i] = NULL;
    }
    trace_sort(trace);
    return STATUS_OK;
}

Status chart_divergence(Runs runs, Chart *chart, Error *error) {
    SCOPED_SCOREBOARD(board);
    for (int i = 0; i < runs.count; i++)
        if (run_judges_model(runs.items[i])) TRY(scoreboard_add(&board, runs.items[i], error));
    TRY(scoreboard_finish(&board, error));
    const char *budgets[MOST_SETTINGS] = {0};
    int exact = 0;
    TRY(list_budgets(&board, &board.arena, budgets, &exact, error));
    TRY(make_budget_axis(budgets, board.setting_count, chart, error));
    chart->y = metric_axis(&chart->arena, "kl");
    chart->y.log = true;
    int prompts = 0;
    for (int i = 0; i < board.setting_count; i++) {
        prompts = MAX(prompts, scoreboard_mean(&board, i, ALL_GROUPS, SCORE_KL).count);
        if (budgets[i]) TRY(add_line(&board, budgets, i, chart, error));
    }
    const Label left_out =
        exact ? label_of(" Not shown: %d setting%s with a KL of 0.", exact, plural(exact)) : (Label){0};
    chart->note = prompts > 1
                      ? arena_print(&chart->arena, "Bars are 95%% intervals over %d prompts.%s", prompts, left_out.text)
                      : arena_print(&chart->arena, "Of one prompt.%s", left_out.text);
    if (board.prompts_differ) chart_warn(chart, "the settings ran on different prompts, so they cannot be compared");
    return chart_finish(chart, "KL from the model's own attention", runs, false, error);
}
