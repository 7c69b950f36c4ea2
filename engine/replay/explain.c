#include "engine/replay/explain.h"

#include <math.h>
#include <string.h>

#include "engine/base/bitmap.h"
#include "engine/base/numbers.h"
#include "engine/base/rank.h"
#include "engine/replay/explain_ranks.h"
#include "engine/replay/truth.h"

enum { STRIP_BINS = 128, CURVE_POINTS = 48 };

typedef struct {
    const Prepared *prepared;
    const AttentionLayer *layer;
    const DenseTruth *dense;
    Outcome outcome;
    int step, head, key;
    Values *values;
} Subject;

static float dense_log_sum(const Subject *subject, int step, int head) {
    return subject->dense->log_sums[(size_t)step * subject->layer->batch * subject->layer->heads + head];
}

static int list_of(const AttentionLayer *layer, const Outcome *outcome, int head) {
    return head / (layer->batch * layer->heads / outcome->lists);
}

static bool is_chosen(const AttentionLayer *layer, const Outcome *outcome, int head, int key) {
    if (!outcome->indices) return true;
    const int32_t *keys = outcome->indices + (size_t)list_of(layer, outcome, head) * outcome->width;
    for (int i = 0; i < outcome->width; i++)
        if (keys[i] == key) return true;
    return false;
}

// Looks for the key to explain in one head. A needle token that was lost takes priority over one that was kept, and any
// needle token takes priority over a head that sees none.
static void weigh_head(Subject *subject, int step, int head, double *heaviest) {
    const AttentionLayer *layer = subject->layer;
    const Span seen_keys = replay_visible(subject->prepared->replay, step, 0);
    const float dense = dense_log_sum(subject, step, head);
    double weight = -fmin(exp((double)subject->outcome.log_sums[head] - dense), 1);
    int chosen_key = -1;
    float q[MOST_DIM];
    replay_read_query(subject->prepared->replay, step, head, q);
    for (const Span *needle = layer->needles; needle < layer->needles + layer->needle_count; needle++)
        for (int key = MAX(needle->start, seen_keys.start); key < MIN(needle->end, seen_keys.end); key++) {
            const double mass = replay_probability(subject->prepared->replay, q, head, key, dense);
            const double own = mass + (is_chosen(layer, &subject->outcome, head, key) ? 1 : 3);
            if (own > weight) {
                weight = own;
                chosen_key = key;
            }
        }
    if (!(weight > *heaviest)) return;
    *heaviest = weight;
    subject->step = step;
    subject->head = head;
    subject->key = chosen_key;
}

// Writes the head's heaviest keys that the step did not choose, in falling order, and returns how many there are.
// `ranks` has room for every visible key.
static int list_missed(const Subject *subject, int head, Rank *ranks) {
    const Replay *replay = subject->prepared->replay;
    const Outcome *outcome = &subject->outcome;
    if (!outcome->indices) return 0;
    const Span visible = replay_visible(replay, subject->step, 0);
    const int32_t *chosen = outcome->indices + (size_t)list_of(subject->layer, outcome, head) * outcome->width;
    for (int i = 0; i < outcome->width; i++)
        if (chosen[i] >= 0) bitmap_add(outcome->seen, chosen[i]);
    float q[MOST_DIM];
    replay_read_query(replay, subject->step, head, q);
    const float dense = dense_log_sum(subject, subject->step, head);
    int count = 0;
    for (int key = visible.start; key < visible.end; key++)
        if (!bitmap_has(outcome->seen, key))
            ranks[count++] = rank_of((float)replay_probability(replay, q, head, key, dense), key);
    memset(outcome->seen, 0, bitmap_words(subject->layer->keys) * sizeof *outcome->seen);
    ranks_sort(ranks, count);
    return MIN(count, MOST_MISSED);
}

static double sum_of_scores(const Rank *ranks, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) sum += rank_score(ranks[i]);
    return sum;
}

// At a given query, the head that matters is the one whose heaviest missed keys weigh most. A head that spreads its
// mass thinly may lose more in all, but no choice of keys would mend that.
static Status choose_head(Subject *subject, const Focus *focus, Rank *ranks, Error *error) {
    const int steps = subject->prepared->replay->steps;
    if (focus->query > steps)
        return FAIL(error, STATUS_BAD_INPUT, "there is no query %d; %d are evaluated", focus->query, steps);
    subject->step = focus->query - 1;
    subject->key = -1;
    values_set(subject->values, "needle", 0);
    TRY(take_step(subject->prepared, subject->step, &subject->outcome, error));
    double heaviest = -1;
    for (int head = 0; head < subject->layer->heads; head++) {
        if (focus->head >= 0 && head != focus->head) continue;
        const double missed = sum_of_scores(ranks, list_missed(subject, head, ranks));
        if (missed > heaviest) subject->head = head;
        heaviest = fmax(heaviest, missed);
    }
    return STATUS_OK;
}

static Status add_missed(const Subject *subject, Rank *ranks, Result *result, Error *error) {
    const int count = list_missed(subject, subject->head, ranks);
    Series *series = NULL;
    TRY(result_add_series(result, "missed_keys", count, false, &series, error));
    for (int i = 0; i < count; i++) {
        series->x[i] = rank_key(ranks[i]);
        series->y[i] = rank_score(ranks[i]);
    }
    values_set(subject->values, "missed_mass", sum_of_scores(ranks, count));
    return STATUS_OK;
}

static Status choose_subject(Subject *subject, int only_head, Error *error) {
    const Prepared *prepared = subject->prepared;
    double heaviest = -INFINITY;
    for (int step = 0; step < prepared->replay->steps; step++) {
        TRY(progress_report(prepared->run->backend->progress, STAGE_STEP, (double)step / prepared->replay->steps,
                            error));
        TRY(take_step(prepared, step, &subject->outcome, error));
        for (int head = 0; head < subject->layer->heads; head++)
            if (only_head < 0 || head == only_head) weigh_head(subject, step, head, &heaviest);
    }
    if (isinf(heaviest)) return FAIL(error, STATUS_BAD_INPUT, "the logits overflow fp32");
    values_set(subject->values, "needle", subject->key >= 0);
    return take_step(prepared, subject->step, &subject->outcome, error);
}

// `masses` holds each visible key's probability, and `chosen` is a bitmap of the selection.
static Status add_strips(const Span *seen_keys, const float *masses, const uint32_t *chosen, Result *result,
                         Error *error) {
    const int visible = seen_keys->end - seen_keys->start, bins = MIN(STRIP_BINS, visible);
    Series *kept = NULL, *lost = NULL, *share = NULL;
    TRY(result_add_series(result, "strip_kept", bins, false, &kept, error));
    TRY(result_add_series(result, "strip_lost", bins, false, &lost, error));
    TRY(result_add_series(result, "strip_chosen", bins, false, &share, error));
    double total = 0;
    for (int bin = 0; bin < bins; bin++) {
        const int first = seen_keys->start + (int)((int64_t)bin * visible / bins);
        const int end = seen_keys->start + (int)((int64_t)(bin + 1) * visible / bins), middle = (first + end) / 2;
        kept->x[bin] = lost->x[bin] = share->x[bin] = middle;
        for (int key = first; key < end; key++) {
            (bitmap_has(chosen, key) ? kept : lost)->y[bin] += masses[key];
            share->y[bin] += (double)bitmap_has(chosen, key) / (end - first);
        }
        total += kept->y[bin];
    }
    values_set(&result->metrics, "head_mass", fmin(total, 1));
    return STATUS_OK;
}

static Status add_top_mass(Rank *ranks, int visible, Result *result, Error *error) {
    Series *curve = NULL;
    TRY(result_add_series(result, "top_mass", CURVE_POINTS, false, &curve, error));
    ranks_sort(ranks, visible);
    curve->count = 0;
    double mass = 0;
    for (int point = 0, taken = 0; point < CURVE_POINTS; point++) {
        const int wanted = (int)lround(pow(visible, point / (CURVE_POINTS - 1.0)));
        if (wanted <= taken) continue;
        for (; taken < wanted; taken++) mass += rank_score(ranks[taken]);
        curve->x[curve->count] = taken;
        curve->y[curve->count++] = fmin(mass, 1);
    }
    return STATUS_OK;
}

// If there is no needle, this also chooses the key to explain.
static Status survey_head(Subject *subject, Result *result, Error *error) {
    SCOPED_ARENA(arena);
    const Span seen_keys = replay_visible(subject->prepared->replay, subject->step, 0);
    const Outcome *outcome = &subject->outcome;
    const int visible = seen_keys.end - seen_keys.start, list = list_of(subject->layer, outcome, subject->head);
    float q[MOST_DIM], *masses = ARENA_NEW(&arena, float, seen_keys.end);
    uint32_t *chosen = ARENA_NEW(&arena, uint32_t, bitmap_words(subject->layer->keys));
    Rank *ranks = ARENA_NEW(&arena, Rank, visible);
    TRY(arena_check(&arena, error));
    for (int i = 0; i < (outcome->indices ? outcome->width : visible); i++) {
        const int key = outcome->indices ? outcome->indices[(size_t)list * outcome->width + i] : seen_keys.start + i;
        if (key >= 0) bitmap_add(chosen, key);
    }
    replay_read_query(subject->prepared->replay, subject->step, subject->head, q);
    const float dense = dense_log_sum(subject, subject->step, subject->head);
    Rank heaviest = 0;
    for (int key = seen_keys.start; key < seen_keys.end; key++) {
        masses[key] = (float)replay_probability(subject->prepared->replay, q, subject->head, key, dense);
        ranks[key - seen_keys.start] = rank_of(masses[key], key);
        heaviest = MAX(heaviest, rank_of(bitmap_has(chosen, key) ? masses[key] - 2 : masses[key], key));
    }
    if (subject->key < 0) subject->key = rank_key(heaviest);
    values_set(subject->values, "key_mass", masses[subject->key]);
    values_set(subject->values, "chosen", bitmap_has(chosen, subject->key));
    TRY(add_strips(&seen_keys, masses, chosen, result, error));
    return add_top_mass(ranks, visible, result, error);
}

Status explain_attention(const Prepared *prepared, const Focus *focus, Result *result, Error *error) {
    SCOPED_ARENA(arena);
    Subject subject = {.prepared = prepared,
                       .layer = prepared->replay->layer,
                       .outcome = outcome_allocate(prepared, &arena),
                       .values = &result->metrics};
    Rank *ranks = ARENA_NEW(&arena, Rank, subject.layer->keys);
    TRY(arena_check(&arena, error));
    if (focus->head >= subject.layer->heads)
        return FAIL(error, STATUS_BAD_INPUT, "there is no head %d; the layer has %d", focus->head,
                    subject.layer->heads);
    TRY(find_dense_truth(prepared, &subject.dense, error));
    TRY(focus->query ? choose_head(&subject, focus, ranks, error) : choose_subject(&subject, focus->head, error));
    TRY(add_missed(&subject, ranks, result, error));
    TRY(survey_head(&subject, result, error));
    const Span seen_keys = replay_visible(prepared->replay, subject.step, 0);
    values_set(subject.values, "layer", prepared->replay->shape.layer);
    values_set(subject.values, "heads", subject.layer->heads);
    values_set(subject.values, "head", subject.head);
    values_set(subject.values, "query", seen_keys.end - 1);
    values_set(subject.values, "key", subject.key);
    values_set(subject.values, "visible", seen_keys.end - seen_keys.start);
    const KeyPlace place = {subject.step, list_of(subject.layer, &subject.outcome, subject.head), subject.key};
    return focus->skips_ranks ? STATUS_OK : explain_ranks(prepared, &place, subject.values, error);
}
