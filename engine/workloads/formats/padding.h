// Brings a mask to the standard form, where that is exact: a first key for each request, and perhaps a window.
#pragma once

#include "engine/workloads/formats/mask.h"
#include "engine/workloads/workload.h"

// The mask that a tensor of first keys stands for.
Status padding_of_first_keys(const Tensor *tensor, const AttentionLayer *layer, Arena *arena, Mask *mask, Error *error);

// Whether `positions` [batch, queries] are those of the last queries, counted without padding as transformers does.
bool padding_explains_positions(const Mask *mask, const AttentionLayer *layer, const int32_t *positions);

// Applies the mask to a loaded layer. Queries that are padding themselves are dropped, and padding that lies between a
// request's keys is moved before them; the layer's note says so. Unless `has_positions`, a mask that hides the last
// keys from every query also moves the queries back, as in a cache that is not full.
Status padding_apply(const Mask *mask, bool has_positions, Layer *loaded, Error *error);
