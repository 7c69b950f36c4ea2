#include "engine/base/dtype.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

// A narrow type with subnormals, described by the bits of its fraction and the bias of its exponent.
typedef struct {
    int fraction_bits, bias;
} Narrow;

static const Narrow HALF = {10, 15}, E4M3 = {3, 7};

static float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint32_t bits_of_float(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float power_of_two(int exponent) {
    return float_from_bits((uint32_t)(127 + exponent) << 23);
}

static float widen_magnitude(Narrow narrow, uint32_t code) {
    if (code >> narrow.fraction_bits == 0) return (float)code * power_of_two(1 - narrow.bias - narrow.fraction_bits);
    return float_from_bits((code << (23 - narrow.fraction_bits)) + ((uint32_t)(127 - narrow.bias) << 23));
}

static uint32_t shift_to_even(uint32_t bits, int shift) {
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

static uint32_t narrow_magnitude(Narrow narrow, float magnitude) {
    if (magnitude < power_of_two(1 - narrow.bias)) {
        // Adding a number whose last place is the subnormal step makes the hardware do the rounding.
        const float anchor = power_of_two(24 - narrow.bias - narrow.fraction_bits);
        return bits_of_float(magnitude + anchor) - bits_of_float(anchor);
    }
    return shift_to_even(bits_of_float(magnitude) - ((uint32_t)(127 - narrow.bias) << 23), 23 - narrow.fraction_bits);
}

static float half_to_float(uint16_t half) {
    const uint32_t code = half & 0x7FFFU;
    const float magnitude = code < 0x7C00 ? widen_magnitude(HALF, code) : code == 0x7C00 ? INFINITY : NAN;
    return float_from_bits(bits_of_float(magnitude) | (half & 0x8000U) << 16);
}

static float e4m3_to_float(uint8_t byte) {
    const uint32_t code = byte & 0x7FU;
    const float magnitude = code < 0x7F ? widen_magnitude(E4M3, code) : NAN;
    return float_from_bits(bits_of_float(magnitude) | (byte & 0x80U) << 24);
}

static uint16_t half_from_float(float value) {
    const uint32_t code = isnan(value) ? 0x7E00 : narrow_magnitude(HALF, fabsf(value) < 65536 ? fabsf(value) : 65536);
    return (uint16_t)(code | (bits_of_float(value) >> 16 & 0x8000));
}

static uint8_t e4m3_from_float(float value) {
    const uint32_t code = isnan(value) ? 0x7F : narrow_magnitude(E4M3, fabsf(value) < 448 ? fabsf(value) : 448);
    return (uint8_t)(code | (bits_of_float(value) >> 24 & 0x80));
}

static uint16_t bf16_from_float(float value) {
    return (uint16_t)(isnan(value) ? 0x7FC0 : shift_to_even(bits_of_float(value), 16));
}

size_t dtype_size(DType type) {
    return type == DTYPE_F32 ? 4 : type == DTYPE_E4M3 ? 1 : 2;
}

const char *dtype_name(DType type) {
    static const char *const NAMES[] = {"fp32", "fp16", "bf16", "fp8"};
    return NAMES[type];
}

void dtype_to_float(DType type, const void *from, size_t first, size_t count, float *to) {
    const uint8_t *bytes = (const uint8_t *)from + first * dtype_size(type);
    const uint16_t *halves = (const void *)bytes;
    switch (type) {
    case DTYPE_F32: memcpy(to, bytes, count * sizeof *to); break;
    case DTYPE_F16:
        for (size_t i = 0; i < count; i++) to[i] = half_to_float(halves[i]);
        break;
    case DTYPE_BF16:
        for (size_t i = 0; i < count; i++) to[i] = float_from_bits((uint32_t)halves[i] << 16);
        break;
    case DTYPE_E4M3:
        for (size_t i = 0; i < count; i++) to[i] = e4m3_to_float(bytes[i]);
        break;
    }
}

void dtype_from_float(DType type, const float *from, size_t count, void *to, size_t first) {
    uint8_t *bytes = (uint8_t *)to + first * dtype_size(type);
    uint16_t *halves = (void *)bytes;
    switch (type) {
    case DTYPE_F32: memcpy(bytes, from, count * sizeof *from); break;
    case DTYPE_F16:
        for (size_t i = 0; i < count; i++) halves[i] = half_from_float(from[i]);
        break;
    case DTYPE_BF16:
        for (size_t i = 0; i < count; i++) halves[i] = bf16_from_float(from[i]);
        break;
    case DTYPE_E4M3:
        for (size_t i = 0; i < count; i++) bytes[i] = e4m3_from_float(from[i]);
        break;
    }
}
