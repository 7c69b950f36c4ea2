// How much of the keys a basis and its codes leave unexplained.
#pragma once

#include "engine/methods/binarypc/coder.h"

// Writes `curve` [bits + 1]: norm(K - approximation) / norm(K) with the first 0, 1, ... bits. NaN if the keys are zero.
Status coder_residuals(const Coder *coder, const KeyRange *keys, double *curve, Error *error);
