// The metrics of an attention layer, each a mean over query heads and steps.
#pragma once

#include "engine/replay/prepared.h"

// Runs every step, scores it against dense attention and exact top-k, and saves it if asked.
Status score_attention(const Prepared *prepared, Result *result, Error *error);
