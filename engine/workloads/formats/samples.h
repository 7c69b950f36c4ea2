// Recorded workloads that are built into the program, so that it has real data wherever it runs.
#pragma once

#include "engine/base/tensor_set.h"

// NULL past the last.
const char *sample_name(int index);
Status sample_open(TensorSet *set, const char *name, Error *error);
