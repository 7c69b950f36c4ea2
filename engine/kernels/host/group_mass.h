// score_keys under GROUP_MASS, for both host back ends.
#pragma once

#include "engine/kernels/backend.h"

// It takes each head's own scores from the back end's score_keys.
Status host_score_by_mass(Backend *backend, const KvCache *cache, const Decode *decode, float *scores, Error *error);
