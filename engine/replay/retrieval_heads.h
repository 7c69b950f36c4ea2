// Which heads of a layer retrieve: those that put most of their attention on a workload's needles.
#pragma once

#include "engine/base/error.h"

// Writes `mass` [heads], each head's dense mass on the needles in layer `number` of `source`, over its last queries.
Status measure_needle_mass(const char *source, int number, int heads, float *mass, Error *error);
