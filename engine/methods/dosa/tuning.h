// What DoSA's parameters at auto come to. Trials on one chunk show how tight each bound is on a layer. From that and
// the back end's estimates of time, any later chunk gets a bound, fused full scoring or no screening by arithmetic
// alone.
//
// `given` is the screening that the settings give, with every head retained if their number is at auto.
#pragma once

#include "engine/methods/method.h"

enum { AUXILIARY_ROWS = 2 };

// Whether a bound has to be chosen for the job's chunk, and one that lets nothing extra through would pay.
bool tuning_could_pay(const IndexerJob *job, const Screening *given);

Status tuning_try_bounds(const IndexerJob *job, const Screening *given, Tuning *tuning, Error *error);

// The fastest screening by the job's tuning.
Screening tuning_choose(const IndexerJob *job, const Screening *given);
