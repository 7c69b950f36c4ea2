// Means with their 95% intervals.
#pragma once

#include <stdbool.h>

typedef struct {
    int count;        // of values
    double mean;      // NaN without any
    double low, high; // NaN where the values are too few
    bool is_binomial; // the interval is then not centred on the mean
} Interval;

// Student's t for a two-sided 95% interval.
double interval_critical_t(int freedom);

// Student's interval. NaNs among the values are passed over, here and below.
Interval interval_of_mean(const double *values, int count);

// For scores from 0 to 1. Those that can only be 0 or 1 get Wilson's binomial interval, which stays wide when all
// agree. Graded ones get Student's, or none when all agree, since it would have no width.
Interval interval_of_scores(const double *scores, int count, bool are_graded);

// For the mean of `scores` less `baselines`, which belong together in pairs. Graded ones are treated as above,
// and the others get Bonett and Price's interval for paired proportions.
Interval interval_of_difference(const double *scores, const double *baselines, int count, bool are_graded);
