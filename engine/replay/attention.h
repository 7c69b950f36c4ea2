// Runs a method on one attention layer: explains it, or scores and times it.
#pragma once

#include "engine/replay/run.h"

// Fills the layer's own result.
Status run_attention(const LayerRun *run, Result *result, Error *error);
