// Times the last decode step, by the calls that were scored.
#pragma once

#include "engine/replay/prepared.h"

// `bytes` is what that step reads.
Status time_attention(const Prepared *prepared, double bytes, Result *result, Error *error);
