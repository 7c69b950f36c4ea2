// Reading tensors of any DType as floats. Kernels that stream keys take the type as a template argument.
#pragma once

#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <type_traits>

#include "cuda/device.cuh"
#include "cuda/warp.cuh"

template <DType Type> using TypeTag = std::integral_constant<DType, Type>;

// Calls `body` with the TypeTag of one of the types that a KV cache can have.
template <class Body> Status with_cache_type(DType type, Body body) {
    if (type == DTYPE_F32) return body(TypeTag<DTYPE_F32>());
    return type == DTYPE_F16 ? body(TypeTag<DTYPE_F16>()) : body(TypeTag<DTYPE_BF16>());
}

DEVICE float2 widen_pair(DType type, uint32_t pair) {
    if (type == DTYPE_BF16) return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000U)};
    return {__half2float(__ushort_as_half(uint16_t(pair))), __half2float(__ushort_as_half(uint16_t(pair >> 16)))};
}

// Rounds two floats to fp16 or bf16.
DEVICE uint32_t narrow_pair(DType type, float low, float high) {
    uint32_t pair = 0;
    if (type == DTYPE_BF16)
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE float load_element(DType type, const void *items, size_t place) {
    if (type == DTYPE_F32) return static_cast<const float *>(items)[place];
    if (type == DTYPE_E4M3) return float(static_cast<const __nv_fp8_e4m3 *>(items)[place]);
    return widen_pair(type, static_cast<const uint16_t *>(items)[place]).x;
}

template <DType Type> DEVICE float4 load_aligned_four(const void *items, size_t place) {
    if (Type == DTYPE_F32) return __ldg(static_cast<const float4 *>(items) + place / 4);
    const uint2 pairs = __ldg(static_cast<const uint2 *>(items) + place / 4);
    const float2 low = widen_pair(Type, pairs.x), high = widen_pair(Type, pairs.y);
    return {low.x, low.y, high.x, high.y};
}

// Elements [column, column + 4) of a row, with zeros past its end. `column` is a multiple of 4.
template <DType Type> DEVICE float4 load_four(const void *rows, size_t row, int dim, int column) {
    const size_t place = row * dim + column;
    if (column >= dim) return {};
    if (dim % 4 != 0) {
        const auto item = [&](int i) { return column + i < dim ? load_element(Type, rows, place + i) : 0.0F; };
        return {item(0), item(1), item(2), item(3)};
    }
    return load_aligned_four<Type>(rows, place);
}

DEVICE float add_dot(float sum, float4 a, float4 b) {
    return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

DEVICE float4 add_scaled(float4 sum, float factor, float4 x) {
    return {fmaf(factor, x.x, sum.x), fmaf(factor, x.y, sum.y), fmaf(factor, x.z, sum.z), fmaf(factor, x.w, sum.w)};
}

// Stores the nearest value of the type, and returns it.
DEVICE float store_element(DType type, void *items, size_t place, float value) {
    if (type == DTYPE_F32) return static_cast<float *>(items)[place] = value;
    if (type == DTYPE_E4M3) return float(static_cast<__nv_fp8_e4m3 *>(items)[place] = __nv_fp8_e4m3(value));
    return widen_pair(type, static_cast<uint16_t *>(items)[place] = uint16_t(narrow_pair(type, value, 0))).x;
}

// load_four for any type, FP8 included.
DEVICE float4 load_any_four(DType type, const void *rows, size_t row, int dim, int column) {
    if (type == DTYPE_E4M3 && dim % 4 == 0 && column < dim)
        return float4(static_cast<const __nv_fp8x4_e4m3 *>(rows)[(row * dim + column) / 4]);
    const auto item = [&](int i) { return column + i < dim ? load_element(type, rows, row * dim + column + i) : 0.0F; };
    return {item(0), item(1), item(2), item(3)};
}

DEVICE float largest_magnitude(float4 x) {
    return fmaxf(fmaxf(fabsf(x.x), fabsf(x.y)), fmaxf(fabsf(x.z), fabsf(x.w)));
}
