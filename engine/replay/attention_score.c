#include "engine/replay/attention_score.h"

#include <math.h>
#include <stdio.h>

#include "engine/base/linalg.h"
#include "engine/base/numbers.h"
#include "engine/replay/attention_save.h"
#include "engine/replay/needles.h"
#include "engine/replay/refits.h"
#include "engine/replay/truth.h"

enum { DRIFT_POINTS = 16 };

typedef enum { RECALL, MASS, MASS_EXACT, COSINE, OUTPUT_ERROR, TAIL_ESTIMATE, HEAD_METRICS } HeadMetric;

typedef struct {
    const Prepared *prepared;
    const Replay *replay;
    int heads; // over the whole batch
    const DenseTruth *dense;
    const ExactTruth *exact; // NULL if there is no budget to compare with
    Outcome outcome;
    NeedleTally needles;
    double *by_head[HEAD_METRICS]; // [heads of one request], means over requests and steps
    double *mass_by_step;
    double keys_read, bytes_read, slow_lists;
} StepScorer;

static void add_value(const StepScorer *scorer, HeadMetric metric, int head, double value) {
    const AttentionLayer *layer = scorer->replay->layer;
    scorer->by_head[metric][head % layer->heads] += value / ((double)layer->batch * scorer->replay->steps);
}

static double squared_distance(const float *a, const float *b, int dim) {
    double sum = 0;
    for (int d = 0; d < dim; d++) sum += ((double)a[d] - b[d]) * ((double)a[d] - b[d]);
    return sum;
}

// Two zero outputs agree. Against one zero output the cosine is 0 and the error 1.
static void compare_outputs(const StepScorer *scorer, int step, int head) {
    const int dim = scorer->replay->layer->value_dim;
    const float *ours = scorer->outcome.output + (size_t)head * dim;
    const float *dense = scorer->dense->output + ((size_t)step * scorer->heads + head) * dim;
    const double our_norm = sqrt(dot_floats(ours, ours, dim)), norm = sqrt(dot_floats(dense, dense, dim));
    const double distance = sqrt(squared_distance(ours, dense, dim));
    add_value(scorer, COSINE, head,
              our_norm * norm > 0 ? dot_floats(ours, dense, dim) / (our_norm * norm) : distance == 0);
    add_value(scorer, OUTPUT_ERROR, head, norm > 0 ? distance / norm : distance > 0);
}

static double share_of_mass(float log_sum, float dense_log_sum) {
    return fmin(exp((double)log_sum - dense_log_sum), 1);
}

static void score_step(StepScorer *scorer, int step) {
    const Outcome *outcome = &scorer->outcome;
    const size_t first_head = (size_t)step * scorer->heads;
    const int list_heads = scorer->heads / outcome->lists;
    double recall = 1;
    for (int head = 0; head < scorer->heads; head++) {
        if (scorer->exact && head % list_heads == 0) {
            const size_t list = (size_t)(head / list_heads);
            const int width = scorer->exact->width;
            const int32_t *wanted = scorer->exact->indices + ((size_t)step * outcome->lists + list) * width;
            int count = 0;
            while (count < width && wanted[count] >= 0) count++;
            const int common =
                count_common(outcome->indices + list * outcome->width, outcome->width, wanted, count, outcome->seen);
            recall = count > 0 ? (double)common / count : 1;
        }
        const float dense = scorer->dense->log_sums[first_head + head];
        const double mass = share_of_mass(outcome->log_sums[head], dense);
        add_value(scorer, RECALL, head, recall);
        add_value(scorer, MASS, head, mass);
        add_value(scorer, MASS_EXACT, head,
                  scorer->exact ? share_of_mass(scorer->exact->log_sums[first_head + head], dense) : 1);
        if (outcome->tail_log_sums)
            add_value(scorer, TAIL_ESTIMATE, head, fmax(exp((double)outcome->tail_log_sums[head] - dense) - mass, 0));
        compare_outputs(scorer, step, head);
        scorer->mass_by_step[step] += mass / scorer->heads;
    }
    needle_tally_add(&scorer->needles, scorer->replay, step, outcome, scorer->dense->log_sums + first_head);
    const Reads reads = count_step_reads(scorer->prepared, step, outcome);
    for (int list = 0; outcome->slow_lists && list < outcome->lists; list++)
        scorer->slow_lists += outcome->slow_lists[list];
    scorer->keys_read += reads.keys;
    scorer->bytes_read += reads.bytes;
}

// Rounding must not carry a mean of shares past 1.
static void report_heads(const StepScorer *scorer, HeadMetric metric, const char *name, bool with_worst,
                         Values *metrics) {
    const int heads = scorer->replay->layer->heads;
    double sum = 0, least = INFINITY;
    for (int head = 0; head < heads; head++) {
        double *value = &scorer->by_head[metric][head];
        if (metric<OUTPUT_ERROR && * value> 1 - 1e-12) *value = 1;
        sum += *value;
        least = fmin(least, *value);
    }
    char worst[NAME_SIZE];
    snprintf(worst, sizeof worst, "%s_worst", name);
    values_set(metrics, name, sum / heads);
    if (with_worst) values_set(metrics, worst, least);
}

static double distance_from_model(const StepScorer *scorer) {
    const Replay *replay = scorer->replay;
    const AttentionLayer *layer = replay->layer;
    double distance = 0, squares = 0;
    for (int step = 0; step < replay->steps; step++)
        for (size_t head = 0; head < (size_t)scorer->heads; head++) {
            const float *model =
                layer->output + (head * layer->queries + replay->first_query + step) * layer->value_dim;
            distance +=
                squared_distance(scorer->dense->output + (step * (size_t)scorer->heads + head) * layer->value_dim,
                                 model, layer->value_dim);
            squares += dot_floats(model, model, layer->value_dim);
        }
    return sqrt(distance / squares);
}

static Status add_tail_series(const StepScorer *scorer, Result *result, Error *error) {
    Series *series = NULL;
    TRY(result_add_series(result, "tail_by_head", scorer->replay->layer->heads, false, &series, error));
    for (int head = 0; head < series->count; head++) {
        series->x[head] = 1 - scorer->by_head[MASS][head];
        series->y[head] = scorer->by_head[TAIL_ESTIMATE][head];
    }
    return STATUS_OK;
}

static Status add_series(const StepScorer *scorer, Result *result, Error *error) {
    const Replay *replay = scorer->replay;
    Series *series = NULL;
    TRY(result_add_series(result, "mass_by_head", replay->layer->heads, false, &series, error));
    for (int head = 0; head < series->count; head++) {
        series->x[head] = head;
        series->y[head] = scorer->by_head[MASS][head];
    }
    if (scorer->outcome.tail_log_sums) TRY(add_tail_series(scorer, result, error));
    if (!scorer->outcome.indices || replay->steps < 2) return STATUS_OK;
    const AttentionStages *stages = &scorer->prepared->plan.method->attention;
    const Prompt prompt = prepared_prompt(scorer->prepared, replay->cohorts);
    const int fit_end = replay->prompt_end - (stages->appended ? stages->appended(&prompt) : 0);
    const int stride = CEIL_DIV(replay->steps, DRIFT_POINTS);
    TRY(result_add_series(result, "drift_mass", CEIL_DIV(replay->steps, stride), false, &series, error));
    for (int i = 0; i < series->count; i++) {
        const int first = i * stride, end = MIN(first + stride, replay->steps);
        series->x[i] = replay_end(replay, end - 1) - fit_end;
        for (int step = first; step < end; step++) series->y[i] += scorer->mass_by_step[step] / (end - first);
    }
    return STATUS_OK;
}

static Status report(const StepScorer *scorer, Result *result, Error *error) {
    const AttentionLayer *layer = scorer->replay->layer;
    Values *metrics = &result->metrics;
    // A dense layer's recall of 1 must not stand for the run's if the method's own layers have none.
    const bool compared =
        scorer->exact || (!scorer->outcome.indices && !scorer->prepared->run->method->attention.unbudgeted);
    if (compared) report_heads(scorer, RECALL, "recall", true, metrics);
    if (compared) report_heads(scorer, MASS_EXACT, "mass_exact", false, metrics);
    report_heads(scorer, MASS, "mass", true, metrics);
    if (scorer->outcome.tail_log_sums) report_heads(scorer, TAIL_ESTIMATE, "tail_estimate", false, metrics);
    if (layer->v) report_heads(scorer, COSINE, "cosine", true, metrics);
    if (layer->v) report_heads(scorer, OUTPUT_ERROR, "output_error", false, metrics);
    if (layer->v && layer->output) values_set(metrics, "model_error", distance_from_model(scorer));
    values_set_if_known(metrics, "needle_recall", needle_tally_recall(&scorer->needles, scorer->replay));
    values_set(metrics, "keys_read", scorer->keys_read / scorer->replay->steps);
    if (scorer->outcome.slow_lists)
        values_set(metrics, "slow_path", scorer->slow_lists / scorer->outcome.lists / scorer->replay->steps);
    values_set(metrics, "bytes_read", scorer->bytes_read / scorer->replay->steps);
    return add_series(scorer, result, error);
}

Status score_attention(const Prepared *prepared, Result *result, Error *error) {
    SCOPED_ARENA(arena);
    const Replay *replay = prepared->replay;
    Saved *saved = prepared->run->saved;
    StepScorer scorer = {
        .prepared = prepared,
        .replay = replay,
        .heads = replay->layer->batch * replay->layer->heads,
        .outcome = outcome_allocate(prepared, &arena),
        .needles = needle_tally_allocate(replay, &arena),
        .mass_by_step = ARENA_NEW(&arena, double, replay->steps),
    };
    for (int metric = 0; metric < HEAD_METRICS; metric++)
        scorer.by_head[metric] = ARENA_NEW(&arena, double, replay->layer->heads);
    TRY(arena_check(&arena, error));
    StepRecord record = {0};
    if (saved) TRY(record_start(prepared, &scorer.outcome, &record, error));
    TRY(find_dense_truth(prepared, &scorer.dense, error));
    TRY(find_exact_truth(prepared, &scorer.exact, error));
    Refits refits;
    TRY(refits_start(prepared, &arena, &refits, error));
    for (int step = 0; step < replay->steps; step++) {
        TRY(progress_report(prepared->run->backend->progress, STAGE_STEP, (double)step / replay->steps, error));
        TRY(refits_catch_up(&refits, step, error));
        TRY(take_step(&refits.prepared, step, &scorer.outcome, error));
        score_step(&scorer, step);
        if (saved) record_step(&record, step);
    }
    if (saved) TRY(record_finish(&record, error));
    return report(&scorer, result, error);
}
