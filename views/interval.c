#include "views/interval.h"

#include <math.h>
#include <stddef.h>

#include "engine/base/numbers.h"

static const double NORMAL_CRITICAL = 1.959964;

double interval_critical_t(int freedom) {
    static const double TABLE[] = {12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228};
    return freedom <= COUNT_OF(TABLE) ? TABLE[freedom - 1] : 1.96 + 2.372 / freedom + 3.1 / freedom / freedom;
}

// Of the values less their baselines, which may be NULL.
static Interval student(const double *values, const double *baselines, int count) {
    Interval interval = {.low = NAN, .high = NAN};
    double squares = 0;
    for (int i = 0; i < count; i++) {
        const double value = values[i] - (baselines ? baselines[i] : 0);
        if (isnan(value)) continue;
        const double change = value - interval.mean;
        interval.mean += change / ++interval.count;
        squares += change * (value - interval.mean);
    }
    if (interval.count == 0) interval.mean = NAN;
    if (interval.count < 2) return interval;
    const double half = interval_critical_t(interval.count - 1) * sqrt(squares / (interval.count - 1) / interval.count);
    interval.low = interval.mean - half;
    interval.high = interval.mean + half;
    return interval;
}

Interval interval_of_mean(const double *values, int count) {
    return student(values, NULL, count);
}

// A few equal scores, such as full marks on three prompts, do not make their mean certain.
static Interval without_false_certainty(Interval interval) {
    if (interval.low == interval.high) interval.low = interval.high = NAN;
    return interval;
}

Interval interval_of_scores(const double *scores, int count, bool are_graded) {
    Interval interval = interval_of_mean(scores, count);
    if (!interval.count || are_graded) return without_false_certainty(interval);
    const double share = interval.mean, trials = interval.count, square = NORMAL_CRITICAL * NORMAL_CRITICAL;
    const double centre = (trials * share + square / 2) / (trials + square);
    const double half = NORMAL_CRITICAL * sqrt(trials * share * (1 - share) + square / 4) / (trials + square);
    interval.low = fmax(0, centre - half);
    interval.high = fmin(1, centre + half);
    interval.is_binomial = true;
    return interval;
}

Interval interval_of_difference(const double *scores, const double *baselines, int count, bool are_graded) {
    Interval interval = student(scores, baselines, count);
    if (!interval.count || are_graded) return without_false_certainty(interval);
    // One imagined gain and one imagined loss keep the interval from closing when no pair differs.
    double gains = 1, losses = 1;
    const double pairs = interval.count + 2;
    for (int i = 0; i < count; i++) {
        gains += scores[i] > baselines[i];
        losses += scores[i] < baselines[i];
    }
    const double centre = (gains - losses) / pairs;
    const double half = NORMAL_CRITICAL * sqrt(((gains + losses) / pairs - centre * centre) / pairs);
    interval.mean = (gains - losses) / interval.count; // exactly 0 where they cancel, which a running mean is not
    interval.low = fmax(-1, centre - half);
    interval.high = fmin(1, centre + half);
    interval.is_binomial = true;
    return interval;
}
