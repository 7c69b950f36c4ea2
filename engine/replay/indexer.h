// Takes one indexer layer through a method, and checks its selection against full scoring on the same back end and
// against a plain scorer on the host.
#pragma once

#include "engine/replay/run.h"

// Fills the layer's own result.
Status run_indexer(const LayerRun *run, Result *result, Error *error);
