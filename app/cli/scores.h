// The scores of a model's stored runs.
#pragma once

#include "db/store.h"
#include "views/model/scoreboard.h"

// Fills and finishes an empty scoreboard, and warns of what would make its numbers mislead.
Status scores_load(Store *store, RunIds ids, Scoreboard *board, Error *error);
