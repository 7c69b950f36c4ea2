// Chooses the values of DoSA's parameters that are left at auto. Trials on one chunk measure how tight each bound is on
// a layer. For any later chunk, those results and the back end's estimates of time decide between a bound, fused full
// scoring and no screening, without running a kernel.
//
// `given` is the screening that the settings ask for. If the number of retained heads is at auto, it retains all.
#pragma once

#include "engine/methods/method.h"

enum { AUXILIARY_ROWS = 2 };

// Whether a bound has to be chosen for the job's chunk, and even a perfectly tight one would save any time.
bool tuning_could_pay(const IndexerJob *job, const Screening *given);

Status tuning_try_bounds(const IndexerJob *job, const Screening *given, Tuning *tuning, Error *error);

// The fastest screening by the job's tuning.
Screening tuning_choose(const IndexerJob *job, const Screening *given);
