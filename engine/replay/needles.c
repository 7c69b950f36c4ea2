#include "engine/replay/needles.h"

#include <float.h>
#include <math.h>

#include "engine/base/bitmap.h"
#include "engine/base/numbers.h"

NeedleTally needle_tally_allocate(const Replay *replay, Arena *arena) {
    const int count = replay->layer->needle_count;
    return (NeedleTally){ARENA_NEW(arena, double, count), ARENA_NEW(arena, double, count)};
}

// `chosen` is a bitmap, or NULL for every key.
static void add_head(const NeedleTally *tally, const Replay *replay, int step, int head, const uint32_t *chosen,
                     float log_sum) {
    const AttentionLayer *layer = replay->layer;
    const Span visible = replay_visible(replay, step, head / layer->heads);
    float q[MOST_DIM];
    replay_read_query(replay, step, head, q);
    for (int i = 0; i < layer->needle_count; i++) {
        const int first = MAX(layer->needles[i].start, visible.start), end = MIN(layer->needles[i].end, visible.end);
        double mass = 0;
        int hits = 0;
        for (int key = first; key < end; key++) {
            mass += replay_probability(replay, q, head, key, log_sum) + DBL_MIN; // keeps the weight above 0
            hits += !chosen || bitmap_has(chosen, key);
        }
        tally->weights[i] += mass;
        if (hits > 0) tally->kept[i] += mass * ((double)hits / (end - first));
    }
}

void needle_tally_add(const NeedleTally *tally, const Replay *replay, int step, const Outcome *outcome,
                      const float *dense_log_sums) {
    const int heads = replay->layer->batch * replay->layer->heads / outcome->lists;
    for (int list = 0; replay->layer->needle_count > 0 && list < outcome->lists; list++) {
        const int32_t *keys = outcome->indices ? outcome->indices + (size_t)list * outcome->width : NULL;
        for (int i = 0; keys && i < outcome->width; i++)
            if (keys[i] >= 0) bitmap_add(outcome->seen, keys[i]);
        for (int head = list * heads; head < (list + 1) * heads; head++)
            add_head(tally, replay, step, head, keys ? outcome->seen : NULL, dense_log_sums[head]);
        for (int i = 0; keys && i < outcome->width; i++)
            if (keys[i] >= 0) outcome->seen[keys[i] / 32] = 0;
    }
}

double needle_tally_recall(const NeedleTally *tally, const Replay *replay) {
    double kept = 0, tokens = 0;
    for (int i = 0; i < replay->layer->needle_count; i++) {
        if (tally->weights[i] == 0) continue;
        const int length = replay->layer->needles[i].end - replay->layer->needles[i].start;
        kept += length * (tally->kept[i] / tally->weights[i]);
        tokens += length;
    }
    return tokens > 0 ? kept / tokens : NAN;
}
