// Why keys survive: a key is rejected only if its margin below the true cutoff exceeds slack + threshold gap.
#pragma once

#include "engine/methods/method.h"

// Adds threshold_gap, slack and its three terms, and the series "bound", from the last rows of the chunk.
Status measure_slack(const IndexerJob *job, const Screening *screening, const float *thresholds, Result *result,
                     Error *error);
