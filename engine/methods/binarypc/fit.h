// Fits a BinaryPC basis to keys.
#pragma once

#include "engine/methods/binarypc/coder.h"

// Finds the basis, and leaves the codes and errors of these keys.
Status coder_fit(Coder *coder, const KeyRange *keys, const FitOptions *options, Error *error);
