// What recommend shares between its two kinds of source.
#pragma once

#include <jansson.h>

#include "app/cli/command.h"
#include "experiments/recommend.h"

// Writes the plan if -o asks for one. Where the advice is empty, because nothing qualifies, the plan is dense
// attention.
Status recommend_write_plan(const Arguments *arguments, const Settings *advice, Error *error);

json_t *json_of_runs(const RunList *runs);

// Searches, and prints the verdict.
Status recommend_for_model(const Arguments *arguments, const RecommendRequest *request, Error *error);
