#include "experiments/model/ladder.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/replay/by_layer.h"

enum { REPLAYED_TOKENS = 16 };

static int count_trials(const Ladder *ladder) {
    return ladder->candidates.count * ladder->budgets.count;
}

Status ladder_setting(const Ladder *ladder, const Rung *rung, Settings *setting, Error *error) {
    sweep_point(&ladder->candidates, rung->candidate, setting);
    return settings_set(setting, "budget", ladder->budgets.values[rung->budget], error);
}

static Status allocate(Ladder *ladder, Engine *engine, const Settings *replay, Error *error) {
    const WorkloadInfo *info = NULL;
    LayerChoice layers;
    TRY(engine_source(engine, replay, &info, error));
    TRY(workload_choose_layers(info, NULL, &ladder->arena, &layers, error));
    ladder->layer_count = layers.count;
    ladder->layer_numbers = layers.numbers;
    ladder->trials = ARENA_NEW(&ladder->arena, Rung, count_trials(ladder));
    for (int i = 0; ladder->trials && i < count_trials(ladder); i++)
        ladder->trials[i] = (Rung){.candidate = i / ladder->budgets.count,
                                   .budget = i % ladder->budgets.count,
                                   .layer_errors = ARENA_NEW(&ladder->arena, double, layers.count),
                                   .layer_costs = ARENA_NEW(&ladder->arena, double, layers.count)};
    return arena_check(&ladder->arena, error);
}

static Status replay(const Ladder *ladder, Engine *engine, const ModelCapture *capture, const Settings *setting,
                     Result *result, Error *error) {
    Settings settings;
    TRY(model_capture_settings(capture, setting, &settings, error));
    if (strcmp(ladder->request->cost, "step_us") == 0) TRY(settings_set(&settings, "timing", "quick", error));
    TRY(engine_run(engine, &settings, &(RunOptions){.progress = ladder->request->progress}, result, error));
    engine_trim(engine);
    if (!isnan(result_number(result, ladder->request->cost))) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "a script is not timed, so --cost time cannot judge it");
}

// A run has no series by layer if it has one layer, or has timed only one.
static double layer_value(const Ladder *ladder, const Result *result, const char *name, int place) {
    char series_name[2 * NAME_SIZE];
    snprintf(series_name, sizeof series_name, "%s_by_layer", name);
    const Series *series = result_series(result, series_name);
    return series && series->count == ladder->layer_count ? series->y[place] : result_number(result, name);
}

static void add_to_mean(const Ladder *ladder, double *mean, double value) {
    *mean += (value - *mean) / ladder->prompt_count;
}

static void add_replay(const Ladder *ladder, const Result *result, Rung *trial) {
    trial->error = 0;
    for (int i = 0; i < ladder->layer_count; i++) {
        add_to_mean(ladder, &trial->layer_errors[i], pow(layer_value(ladder, result, "output_error", i), 2));
        add_to_mean(ladder, &trial->layer_costs[i], layer_value(ladder, result, ladder->request->cost, i));
        trial->error += trial->layer_errors[i] / ladder->layer_count;
    }
    add_to_mean(ladder, &trial->cost, recommend_cost(ladder->request, result));
    add_to_mean(ladder, &trial->keys, result_number(result, "keys_read"));
}

Status ladder_add_prompt(Ladder *ladder, Workbench *workbench, const Settings *prompt, Error *error) {
    SCOPED(model_capture_close) ModelCapture capture = {0};
    SCOPED_RESULT(result);
    Settings setting;
    TRY(model_capture(workbench, prompt, REPLAYED_TOKENS, ladder->request->progress, &capture, error));
    TRY(replay(ladder, workbench->engine, &capture, prompt, &result, error)); // The prompt comes with dense attention.
    if (!ladder->prompt_count++) TRY(allocate(ladder, workbench->engine, &result.params, error));
    add_to_mean(ladder, &ladder->dense_cost, result_number(&result, ladder->request->cost));
    for (Rung *trial = ladder->trials; trial < ladder->trials + count_trials(ladder); trial++) {
        if (isinf(trial->cost)) continue;
        TRY(ladder_setting(ladder, trial, &setting, error));
        const Status status = replay(ladder, workbench->engine, &capture, &setting, &result, error);
        // A method may refuse a small budget. Any other refusal recurs at the largest, and ends the search there.
        if (status == STATUS_BAD_INPUT && trial->budget < ladder->budgets.count - 1) {
            trial->cost = INFINITY;
            continue;
        }
        TRY(status);
        add_replay(ladder, &result, trial);
    }
    return STATUS_OK;
}

static bool reads_as_required(const RecommendRequest *request, const Rung *trial) {
    for (const Filter *each = request->requirements; each < request->requirements + request->requirement_count;
         each++) {
        if (strcmp(each->name, "keys_read") == 0 && !filter_accepts(each, trial->keys)) return false;
        if (strcmp(each->name, request->cost) == 0 && !filter_accepts(each, trial->cost)) return false;
    }
    return true;
}

static int compare_costs(const void *a, const void *b) {
    const Rung *first = *(const Rung *const *)a;
    const Rung *second = *(const Rung *const *)b;
    if (first->cost != second->cost) return first->cost < second->cost ? -1 : 1;
    return (first->error > second->error) - (first->error < second->error);
}

Status ladder_finish(Ladder *ladder, Error *error) {
    ladder->rungs = ARENA_NEW(&ladder->arena, const Rung *, count_trials(ladder));
    TRY(arena_check(&ladder->arena, error));
    int count = 0;
    for (const Rung *trial = ladder->trials; trial < ladder->trials + count_trials(ladder); trial++)
        if (trial->cost < ladder->dense_cost && reads_as_required(ladder->request, trial))
            ladder->rungs[count++] = trial;
    qsort((void *)ladder->rungs, (size_t)count, sizeof(const Rung *), compare_costs);
    for (int i = 0; i < count; i++)
        if (!ladder->count || ladder->rungs[i]->error < ladder->rungs[ladder->count - 1]->error)
            ladder->rungs[ladder->count++] = ladder->rungs[i];
    return STATUS_OK;
}

// Of all the ways to raise one layer's budget, takes the one that removes most error for its cost. Returns the error
// that it removed from the mean, which is 0 if no way removes any.
static double raise_best_layer(const Ladder *ladder, const Rung *trials, int *budgets) {
    int best_layer = 0;
    int best_budget = budgets[0];
    double best_rate = 0;
    for (int layer = 0; layer < ladder->layer_count; layer++)
        for (int budget = budgets[layer] + 1; budget < ladder->budgets.count; budget++) {
            const Rung *from = &trials[budgets[layer]];
            const Rung *to = &trials[budget];
            const double added_cost = fmax(to->layer_costs[layer] - from->layer_costs[layer], 1);
            const double rate = (from->layer_errors[layer] - to->layer_errors[layer]) / added_cost;
            if (isinf(to->cost) || rate <= best_rate) continue;
            best_layer = layer;
            best_budget = budget;
            best_rate = rate;
        }
    const double removed =
        trials[budgets[best_layer]].layer_errors[best_layer] - trials[best_budget].layer_errors[best_layer];
    budgets[best_layer] = best_budget;
    return removed / ladder->layer_count;
}

static int most_common(const int *values, int count) {
    int best = 0, most = 0;
    for (int i = 0; i < count; i++) {
        int equal = 0;
        for (int j = 0; j < count; j++) equal += values[j] == values[i];
        if (equal > most) {
            most = equal;
            best = values[i];
        }
    }
    return best;
}

Status ladder_allot(const Ladder *ladder, const Rung *rung, Settings *setting, double *saving, Error *error) {
    SCOPED_ARENA(arena);
    int *budgets = ARENA_NEW(&arena, int, ladder->layer_count);
    TRY(arena_check(&arena, error));
    // A few replayed tokens can make a layer look easier than it is, so none gets under half of the rung's keys.
    const Rung *trials = rung - rung->budget;
    const Rung *least = rung;
    while (least > trials && isfinite(least[-1].cost) && least[-1].keys >= 0.49 * rung->keys) least--;
    for (int layer = 0; layer < ladder->layer_count; layer++) budgets[layer] = least->budget;
    double left = least->error;
    while (left > rung->error * (1 + 1e-9)) {
        const double removed = raise_best_layer(ladder, trials, budgets);
        if (!(removed > 0)) break;
        left -= removed;
    }

    const int usual = most_common(budgets, ladder->layer_count);
    TRY(ladder_setting(ladder, &trials[usual], setting, error));
    double cost = 0;
    for (int layer = 0; layer < ladder->layer_count; layer++) {
        Settings own = {0};
        cost += trials[budgets[layer]].layer_costs[layer] / ladder->layer_count;
        if (budgets[layer] != usual) TRY(settings_set(&own, "budget", ladder->budgets.values[budgets[layer]], error));
        TRY(by_layer_add(setting, ladder->layer_numbers[layer], &own, error));
    }
    *saving = 1 - cost / rung->cost;
    return STATUS_OK;
}

void ladder_free(Ladder *ladder) {
    sweep_free(&ladder->candidates);
    arena_free(&ladder->arena);
}
