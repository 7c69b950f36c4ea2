#include "engine/kernels/host/select.h"

#include "engine/base/bitmap.h"
#include "engine/base/numbers.h"

enum { SAMPLE = 1024 };

int collect_plainly(const float *scores, int first, int end, float threshold, Rank *ranks) {
    int count = 0;
    for (int key = first; key < end; key++)
        if (!(scores[key] < threshold)) ranks[count++] = rank_of(scores[key], key);
    return count;
}

// A score that somewhat more than `keep` keys are likely to reach: three standard deviations below the sample's guess.
static float guess_threshold(const ScoreRange *range, int keep, Rank *room) {
    const int count = range->end - range->first;
    const double expected = (double)keep * SAMPLE / count;
    const int place = (int)(expected + 3 * sqrt(expected)) + 3;
    if (count < 4 * SAMPLE || place > SAMPLE) return -INFINITY;
    const int stride = count / SAMPLE;
    for (int i = 0; i < SAMPLE; i++) {
        const int key = range->first + (int)((int64_t)i * count / SAMPLE) + i * 37 % stride; // off any period
        room[i] = rank_of(range->scores[key], key);
    }
    ranks_keep_best(room, SAMPLE, place);
    return rank_score(room[place - 1]);
}

static int collect_unskipped(const Primitives *math, const ScoreRange *range, float threshold, Rank *room) {
    const int count = math->collect(range->scores, range->first, range->end, threshold, room);
    if (!range->skipped) return count;
    int kept = 0;
    for (int i = 0; i < count; i++) {
        room[kept] = room[i];
        kept += !bitmap_has(range->skipped, rank_key(room[i]));
    }
    return kept;
}

int select_best(const Primitives *math, const ScoreRange *range, int keep, Rank *room, int32_t *keys) {
    if (keep <= 0 || range->end <= range->first) return 0;
    const float threshold = guess_threshold(range, keep, room);
    int count = collect_unskipped(math, range, threshold, room);
    if (count < keep && threshold != -INFINITY) count = collect_unskipped(math, range, -INFINITY, room);
    keep = MIN(keep, count);
    if (keep == 0) return 0;

    // Where there is room, a copy gives the cutoff and the keys stay in order, in which their rows are faster to read.
    Rank *shuffled = count <= (range->end - range->first) / 2 ? memcpy(room + count, room, count * sizeof *room) : room;
    ranks_keep_best(shuffled, count, keep);
    const Rank cutoff = shuffled[keep - 1];
    for (int i = 0, taken = 0; taken < keep; i++) {
        keys[taken] = rank_key(room[i]);
        taken += room[i] >= cutoff;
    }
    return keep;
}
