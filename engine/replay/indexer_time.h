// Times the prefill chunk, or the last decode step, beside full scoring and fused full scoring.
#pragma once

#include "engine/replay/selector.h"

Status time_indexer(const Selector *selector, Result *result, Error *error);
