// With x_h = q_h.k, A the support and N the omitted negative heads, the paper splits the slack of a key into
//
//     bound - score = positive + sum over N outside A of |w_h| relu(x_h) + cancelled,
//
// where cancelled = sum_A |w_h| relu(x_h) - relu(sum_A |w_h| x_h). The total is the back end's own. The three terms
// come from the host's plan for the same row, without rounding.
#include "engine/methods/dosa/slack.h"

#include "engine/base/linalg.h"
#include "engine/base/numbers.h"
#include "engine/base/rank.h"
#include "engine/kernels/host/certificate.h"

enum { ROWS = 8, SAMPLE_KEYS = 256 };

typedef struct {
    const IndexerChunk *chunk; // host
    const Screening *screening;
    float *q, *sample, *center;
    Rank *ranks;
    Bound bound;
    int rows, gaps;
    int retained[MOST_HEADS];                       // in how many rows
    double gap, slack, positive, missed, cancelled; // sums over rows
} SlackTally;

static int sampled_key(int first, int visible, int i) {
    return first + (int)((int64_t)i * visible / MIN(visible, SAMPLE_KEYS));
}

static void read_key(const IndexerChunk *chunk, int key, float *to) {
    dtype_to_float(chunk->type, chunk->k, (size_t)key * chunk->dim, (size_t)chunk->dim, to);
}

static double deviation(const float *scores, int count) {
    double mean = 0, squares = 0;
    for (int i = 0; i < count; i++) mean += scores[i] / (double)count;
    for (int i = 0; i < count; i++) squares += (scores[i] - mean) * (scores[i] - mean);
    return sqrt(squares / count);
}

static void plan_row(SlackTally *tally, int row) {
    const IndexerChunk *chunk = tally->chunk;
    const int dim = chunk->dim, visible = chunk->ke[row] - chunk->ks[row], count = MIN(visible, SAMPLE_KEYS);
    const size_t size = (size_t)chunk->heads * dim;
    dtype_to_float(chunk->type, chunk->q, row * size, size, tally->q);
    memset(tally->center, 0, dim * sizeof(float));
    for (int i = 0; i < count; i++) {
        const int key = sampled_key(chunk->ks[row], visible, i);
        read_key(chunk, key, tally->sample + (size_t)i * dim);
        for (int d = 0; d < dim; d++)
            tally->center[d] += chunk->k_scale[key] * tally->sample[i * dim + d] / (float)count;
    }
    float activation[MOST_HEADS];
    measure_activation(tally->q, chunk->heads, dim, tally->sample, count, activation);
    const CertificateInput input = {.heads = chunk->heads,
                                    .dim = dim,
                                    .q = tally->q,
                                    .weights = chunk->weights + (size_t)row * chunk->heads,
                                    .activation = activation,
                                    .center = tally->center};
    Screening exact = *tally->screening;
    exact.skip_rounding = true;
    bound_plan(&input, &exact, &tally->bound);
}

static double exact_bound(const SlackTally *tally, const float *key, double scale) {
    const Bound *bound = &tally->bound;
    const int dim = tally->chunk->dim;
    double rows = 0, distance = 0;
    for (int i = 0; i < bound->count; i++)
        rows += bound->weights[i] * fmax(dot_floats(bound->rows + (size_t)i * dim, key, dim), bound->floors[i]);
    for (int d = 0; d < dim; d++) distance += pow(scale * key[d] - tally->center[d], 2);
    return scale * (rows + bound->slope * sqrt(dot_floats(key, key, dim))) + bound->radius * sqrt(distance) +
           bound->offset;
}

static void add_terms(SlackTally *tally, int row, const float *key, double scale, double unit) {
    const IndexerChunk *chunk = tally->chunk;
    double score = 0, missed = 0, active = 0, aggregate = 0;
    for (int head = 0; head < chunk->heads; head++) {
        const double weight = scale * chunk->weights[(size_t)row * chunk->heads + head];
        const double product = dot_floats(tally->q + (size_t)head * chunk->dim, key, chunk->dim);
        score += weight * fmax(product, 0);
        if (tally->bound.roles[head] == ROLE_UNUSED) missed -= weight * fmax(product, 0);
        if (tally->bound.roles[head] == ROLE_SUPPORT) {
            active -= weight * fmax(product, 0);
            aggregate -= weight * product;
        }
    }
    const double cancelled = active - (tally->screening->form == FORM_ABS ? aggregate : fmax(aggregate, 0));
    tally->missed += missed * unit;
    tally->cancelled += cancelled * unit;
    if (tally->bound.projected > 0)
        tally->positive += (exact_bound(tally, key, scale) - score - missed - cancelled) * unit;
}

static void study_row(SlackTally *tally, int row, const float *scores, const float *bounds, float threshold) {
    const IndexerChunk *chunk = tally->chunk;
    const int first = chunk->ks[row], visible = chunk->ke[row] - first, best = MIN(visible, chunk->top_k);
    const double spread = visible > 1 ? deviation(scores + first, visible) : 0;
    if (!(spread > 0)) return;
    for (int i = 0; i < visible; i++) tally->ranks[i] = rank_of(scores[first + i], first + i);
    ranks_keep_best(tally->ranks, visible, best);
    if (isfinite(threshold)) {
        tally->gap += (rank_score(tally->ranks[best - 1]) - threshold) / spread;
        tally->gaps++;
    }
    if (!bounds) return;
    tally->rows++;
    plan_row(tally, row);
    for (int head = 0; head < chunk->heads; head++) tally->retained[head] += tally->bound.roles[head] == ROLE_RETAINED;
    const int count = MIN(visible, SAMPLE_KEYS);
    for (int i = 0; i < count; i++) {
        const int key = sampled_key(first, visible, i);
        tally->slack += ((double)bounds[key] - scores[key]) / spread / count;
        add_terms(tally, row, tally->sample + (size_t)i * chunk->dim, chunk->k_scale[key], 1 / spread / count);
    }
}

static Status add_bound_series(const IndexerChunk *chunk, const float *scores, const float *bounds, float threshold,
                               Result *result, Error *error) {
    const int first = chunk->ks[chunk->rows - 1], visible = chunk->ke[chunk->rows - 1] - first;
    if (!isfinite(threshold)) return STATUS_OK;
    Series *series = NULL;
    TRY(result_add_series(result, "bound", SAMPLE_KEYS, true, &series, error));
    series->count = 0;
    for (int i = 0; i < MIN(visible, SAMPLE_KEYS); i++) {
        const int key = sampled_key(first, visible, i), place = series->count;
        series->x[place] = scores[key];
        series->y[place] = bounds[key];
        series->group[place] = threshold;
        series->count += isfinite(scores[key]) && isfinite(bounds[key]);
    }
    return STATUS_OK;
}

Status measure_slack(const IndexerJob *job, const Screening *screening, const float *thresholds, Result *result,
                     Error *error) {
    SCOPED_ARENA(arena);
    const IndexerChunk *chunk = &job->host;
    const bool bounded = screening->retained < chunk->heads;
    const int rows = MIN(ROWS, chunk->rows), first_row = chunk->rows - rows;
    const size_t keys = (size_t)chunk->keys, dim = (size_t)chunk->dim;
    float *scores = ARENA_NEW(&arena, float, (rows * keys));
    float *bounds = bounded ? ARENA_NEW(&arena, float, (rows * keys)) : NULL;
    SlackTally tally = {
        .chunk = chunk,
        .screening = screening,
        .q = ARENA_NEW(&arena, float, (chunk->heads * dim)),
        .sample = ARENA_NEW(&arena, float, (SAMPLE_KEYS * dim)),
        .center = ARENA_NEW(&arena, float, dim),
        .ranks = ARENA_NEW(&arena, Rank, keys),
        .bound = bound_allocate(&arena, chunk->heads, chunk->dim),
    };
    TRY(arena_check(&arena, error));
    TRY(job->backend->indexer->inspect_rows(job->backend, &job->chunk, bounded ? screening : NULL, first_row, rows,
                                            scores, bounds, error));
    for (int i = 0; i < rows; i++)
        study_row(&tally, first_row + i, scores + i * keys, bounds ? bounds + i * keys : NULL,
                  thresholds[first_row + i]);
    if (tally.gaps > 0) values_set(&result->metrics, "threshold_gap", tally.gap / tally.gaps);
    if (tally.rows == 0 || !bounds) return STATUS_OK;
    values_set(&result->metrics, "slack", tally.slack / tally.rows);
    values_set(&result->metrics, "slack_positive", tally.positive / tally.rows);
    values_set(&result->metrics, "slack_missed", tally.missed / tally.rows);
    values_set(&result->metrics, "slack_cancelled", tally.cancelled / tally.rows);
    Series *heads = NULL;
    TRY(result_add_series(result, "retained_by_head", chunk->heads, false, &heads, error));
    for (int i = 0; i < chunk->heads; i++) {
        heads->x[i] = i;
        heads->y[i] = (double)tally.retained[i] / tally.rows;
    }
    const size_t last = (rows - 1) * keys;
    return add_bound_series(chunk, scores + last, bounds + last, thresholds[chunk->rows - 1], result, error);
}
