// Fits binarypc-tail's index: the codes' basis, and what estimates a key's logit and value from its code.
#pragma once

#include "engine/methods/method.h"

// Writes all of the index but its codes, errors and lengths, from a sample of the keys [first, end) and from the
// queries that the index holds. There is at least one key.
Status tail_fit(const Prompt *prompt, const TailIndex *index, int first, int end, Error *error);
