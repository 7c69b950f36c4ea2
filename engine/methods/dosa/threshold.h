// How the methods that screen find a threshold and hold candidates.
#pragma once

#include "engine/methods/method.h"

#define THRESHOLD_RULES "seeds|sample" // in the order of ThresholdRule

extern const Param THRESHOLD_PARAMS[];

// Fills a screening that scores every head, by the settings of THRESHOLD_PARAMS. Unset ones count as auto.
Status plan_threshold(const IndexerJob *job, Screening *screening, Settings *choices, Error *error);

// The place of a setting's value among `words`, or `otherwise` if it is auto or unset.
int setting_choice(const Settings *settings, const char *name, const char *words, int otherwise);

// Records "chosen_NAME" if there are `choices` and the parameter is at auto: the word at `place`, or with NULL `words`
// the number itself.
Status record_choice(const IndexerJob *job, const char *name, const char *words, int place, Settings *choices,
                     Error *error);
