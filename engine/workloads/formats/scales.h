// The scales of quantised queries, keys and values: the true element is the stored one times its scale.
#pragma once

#include "engine/base/tensor.h"

// Gives the scale the tensor's axes, each as long as the tensor's or of length 1; the last may also divide it, for a
// scale by blocks. A scale may be one number, one for each head, or lack only the last axis. False for any other shape.
bool scale_align(const Tensor *scale, const Tensor *tensor, int head_axis, Tensor *aligned);

// Refuses scales that are not positive.
Status scale_read(const Tensor *scale, Arena *arena, const float **scales, Error *error);

// Whether scaling by all of them rounds nothing.
bool scales_are_powers_of_two(const float *scales, int64_t count);

// Reads the tensor as tensor_read_floats does, with the `scales` of an aligned tensor applied.
Status scale_apply(const Tensor *tensor, const Tensor *aligned, const float *scales, DType type, Arena *arena,
                   const void **floats, Error *error);
