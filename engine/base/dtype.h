// The floating-point types that queries, keys and values are held in, all little-endian.
#pragma once

#include <stddef.h>

typedef enum { DTYPE_F32, DTYPE_F16, DTYPE_BF16, DTYPE_E4M3 } DType;

size_t dtype_size(DType type);
const char *dtype_name(DType type); // "fp32", "fp16", "bf16" or "fp8"

// Widens items [first, first + count) of `from`, exactly.
void dtype_to_float(DType type, const void *from, size_t first, size_t count, float *to);

// Writes items [first, first + count) of `to`, rounding to the nearest even. FP8 saturates at 448.
void dtype_from_float(DType type, const float *from, size_t count, void *to, size_t first);
