// Joins the results of a run's layers into one result.
#pragma once

#include "engine/base/result.h"

// Joins the layers' results, whose numbers in the model are `numbers`.
Status fold_layers(const Result *results, const int *numbers, int count, Result *result, Error *error);
