// Exact top-k of an array of scores. A sample suggests a threshold that a few more than k scores reach, one pass
// collects those scores, and only they are ranked. If the threshold proves too high, a second pass collects all.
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
static float guess_threshold(const ScoreRange *range, int keep, Rank *scratch) {
    const int count = range->end - range->first;
    const double expected = (double)keep * SAMPLE / count;
    const int place = (int)(expected + 3 * sqrt(expected)) + 3;
    if (count < 4 * SAMPLE || place > SAMPLE) return -INFINITY;
    const int stride = count / SAMPLE;
    for (int i = 0; i < SAMPLE; i++) {
        const int key = range->first + (int)((int64_t)i * count / SAMPLE) + i * 37 % stride; // irregular
        scratch[i] = rank_of(range->scores[key], key);
    }
    ranks_keep_best(scratch, SAMPLE, place);
    return rank_score(scratch[place - 1]);
}

static int collect_unskipped(const Primitives *math, const ScoreRange *range, float threshold, Rank *scratch) {
    const int count = math->collect(range->scores, range->first, range->end, threshold, scratch);
    if (!range->skipped) return count;
    int kept = 0;
    for (int i = 0; i < count; i++) {
        scratch[kept] = scratch[i];
        kept += !bitmap_has(range->skipped, rank_key(scratch[i]));
    }
    return kept;
}

int select_best(const Primitives *math, const ScoreRange *range, int keep, Rank *scratch, int32_t *keys) {
    if (keep <= 0 || range->end <= range->first) return 0;
    const float threshold = guess_threshold(range, keep, scratch);
    int count = collect_unskipped(math, range, threshold, scratch);
    if (count < keep && threshold != -INFINITY) count = collect_unskipped(math, range, -INFINITY, scratch);
    keep = MIN(keep, count);
    if (keep == 0) return 0;

    // If the scratch array can hold a copy, the cutoff is found in that copy. The keys then stay in ascending order, in
    // which their rows are faster to read.
    Rank *shuffled =
        count <= (range->end - range->first) / 2 ? memcpy(scratch + count, scratch, count * sizeof *scratch) : scratch;
    ranks_keep_best(shuffled, count, keep);
    const Rank cutoff = shuffled[keep - 1];
    for (int i = 0, taken = 0; taken < keep; i++) {
        keys[taken] = rank_key(scratch[i]);
        taken += scratch[i] >= cutoff;
    }
    return keep;
}
