#include "engine/replay/fold.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "engine/base/metric.h"
#include "engine/base/param.h"

typedef struct {
    const Result *results;
    const int *numbers;
    int count;
} Layers;

typedef enum { PART_METRICS, PART_TIMINGS, PART_STAGES } ResultPart;

static double value_of(const Result *result, ResultPart part, const char *name) {
    return values_get(part == PART_METRICS   ? &result->metrics
                      : part == PART_TIMINGS ? &result->timings
                                             : &result->stages,
                      name);
}

// NaN if no layer has the value.
static double fold_value(const Layers *layers, ResultPart part, const char *name, Fold fold) {
    double folded = NAN;
    int present = 0;
    for (int i = 0; i < layers->count; i++) {
        const double value = value_of(&layers->results[i], part, name);
        if (isnan(value)) continue;
        folded = present++ == 0       ? value
                 : fold == FOLD_LEAST ? fmin(folded, value)
                 : fold == FOLD_MOST  ? fmax(folded, value)
                                      : folded + value;
    }
    return fold == FOLD_MEAN && present > 0 ? folded / present : folded;
}

static Status add_by_layer(const Layers *layers, ResultPart part, const char *metric, Result *result, Error *error) {
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%s_by_layer", metric);
    int present = 0;
    for (int i = 0; i < layers->count; i++) present += !isnan(value_of(&layers->results[i], part, metric));
    if (present < (series_kind_find(name) ? 1 : 2)) return STATUS_OK;
    Series *series = NULL;
    TRY(result_add_series(result, name, present, false, &series, error));
    for (int i = 0, place = 0; i < layers->count; i++) {
        const double value = value_of(&layers->results[i], part, metric);
        if (!isnan(value)) {
            series->x[place] = layers->numbers[i];
            series->y[place++] = value;
        }
    }
    return STATUS_OK;
}

static Status join_series(const Layers *layers, const char *name, Result *result, Error *error) {
    int total = 0;
    for (int i = 0; i < layers->count; i++) {
        const Series *part = result_series(&layers->results[i], name);
        total += part ? part->count : 0;
    }
    if (total == 0) return STATUS_OK;
    Series *joined = NULL;
    TRY(result_add_series(result, name, total, true, &joined, error));
    for (int i = 0, place = 0; i < layers->count; i++) {
        const Series *part = result_series(&layers->results[i], name);
        for (int j = 0; part && j < part->count; j++, place++) {
            joined->x[place] = part->x[j];
            joined->y[place] = part->y[j];
            joined->group[place] = layers->numbers[i];
        }
    }
    return STATUS_OK;
}

static Status fold_series(const Layers *layers, const SeriesKind *kind, Result *result, Error *error) {
    if (kind->fold == FOLD_JOIN) return join_series(layers, kind->name, result, error);
    Series *folded = NULL;
    int present = 0;
    for (int i = 0; i < layers->count; i++) {
        const Series *part = result_series(&layers->results[i], kind->name);
        if (!part || part->count == 0) continue;
        if (!folded) {
            TRY(result_copy_series(result, part, error));
            folded = &result->series[result->series_count - 1];
        }
        if (kind->fold == FOLD_FIRST || part->count != folded->count) continue;
        present++;
        for (int j = 0; j < part->count; j++) folded->y[j] += (part->y[j] - folded->y[j]) / present;
    }
    return STATUS_OK;
}

// A layer that skips a stage counts as 0 for it, so that the means of the stages add up to the mean of the step.
static void fold_stages(const Layers *layers, Result *result) {
    int timed = 0;
    for (int i = 0; i < layers->count; i++) timed += layers->results[i].stages.count > 0;
    for (int i = 0; i < layers->count; i++)
        for (int j = 0; j < layers->results[i].stages.count; j++) {
            const char *name = layers->results[i].stages.items[j].name;
            values_set(&result->stages, name, fold_value(layers, PART_STAGES, name, FOLD_SUM) / timed);
        }
}

static bool list_holds(const char *list, const char *item) {
    const size_t length = strlen(item);
    for (const char *at = strstr(list, item); at; at = strstr(at + 1, item))
        if ((at == list || at[-1] == ',') && (at[length] == ',' || !at[length])) return true;
    return false;
}

// Where layers differ, a fact lists their distinct values.
static Status fold_facts(const Settings *facts, Settings *folded, Error *error) {
    for (Setting each = {0}; settings_next(facts, &each);) {
        const char *so_far = settings_get(folded, each.name);
        if (so_far && list_holds(so_far, each.value)) continue;
        char list[PARAM_TEXT_SIZE];
        snprintf(list, sizeof list, "%s%s%s", so_far ? so_far : "", so_far ? "," : "", each.value);
        TRY(settings_set(folded, each.name, list, error));
    }
    return STATUS_OK;
}

// Ratios are taken of the means, so that they agree with the times shown beside them.
static void add_ratios(Values *timings) {
    const double plan = values_get(timings, "plan_us");
    const double refit = values_get(timings, "refit_us");
    const double step = values_get(timings, "step_us") + (isnan(refit) ? 0 : refit);
    const double dense = values_get(timings, "dense_us"), fused = values_get(timings, "fused_us");
    values_set_if_known(timings, "speedup", dense / step);
    values_set_if_known(timings, "fusion_gain", dense / fused);
    values_set_if_known(timings, "screening_gain", fused / step);
    const double index = values_get(timings, "index_us"),
                 outlay = (isnan(index) ? 0 : index) + (isnan(plan) ? 0 : plan);
    if (outlay > 0 && dense > step) values_set(timings, "break_even", ceil(outlay / (dense - step)));
}

Status fold_layers(const Result *results, const int *numbers, int count, Result *result, Error *error) {
    const Layers layers = {results, numbers, count};
    for (const SeriesKind *kind = SERIES_KINDS; kind->name; kind++) TRY(fold_series(&layers, kind, result, error));
    for (const Metric *metric = METRICS; metric->name; metric++) {
        values_set_if_known(&result->metrics, metric->name,
                            fold_value(&layers, PART_METRICS, metric->name, metric->fold));
        values_set_if_known(&result->timings, metric->name,
                            fold_value(&layers, PART_TIMINGS, metric->name, metric->fold));
        TRY(add_by_layer(&layers, PART_METRICS, metric->name, result, error));
    }
    TRY(add_by_layer(&layers, PART_TIMINGS, "step_us", result, error));
    add_ratios(&result->timings);
    fold_stages(&layers, result);
    for (int i = 0; i < count; i++) TRY(fold_facts(&results[i].facts, &result->facts, error));
    return STATUS_OK;
}
