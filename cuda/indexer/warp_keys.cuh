// Two ways for a warp to evaluate a Formula for 32 keys, one for each lane, on any GPU. Both offer sum(), which returns
// the part in parentheses less the allowance.
#pragma once

#include "cuda/elements.cuh"
#include "cuda/indexer/scorer.cuh"

constexpr int VECTOR_BATCH = 8;

struct FormulaSum {
    float heads = 0, auxiliary = 0;

    DEVICE void add(Formula formula, bool is_last_pair, float weight, float dot) {
        const float active = formula == SCORE ? fmaxf(dot, 0) : formula == BOUND_ABS ? fabsf(dot) : fabsf(dot) + dot;
        if (formula != SCORE && is_last_pair)
            auxiliary = fmaf(weight, dot, auxiliary);
        else
            heads = fmaf(weight, active, heads);
    }
    DEVICE float total(float auxiliary_cap) const {
        return heads + fminf(auxiliary, auxiliary_cap);
    }
};

// Fused multiply-adds against fp32 vectors, for any type and dimension.
class PlainKeys {
    const KeySet &keys;
    size_t start;

  public:
    DEVICE PlainKeys(const KeySet &set, int key) : keys(set), start(size_t(key) * set.dim) {}

    DEVICE float sum(const RowSet &rows, int row, Formula formula, float auxiliary_cap) const {
        FormulaSum sum;
        for (int first = 0; first < rows.width; first += VECTOR_BATCH) {
            const size_t vector = size_t(row) * rows.width + first;
            const float *vectors = static_cast<const float *>(rows.vectors) + vector * keys.dim;
            float dots[VECTOR_BATCH] = {};
            for (int column = 0; column < keys.dim; column++) {
                const float element = load_element(keys.type, keys.vectors, start + column);
#pragma unroll
                for (int i = 0; i < VECTOR_BATCH; i++)
                    dots[i] = fmaf(element, __ldg(vectors + i * keys.dim + column), dots[i]);
            }
#pragma unroll
            for (int i = 0; i < VECTOR_BATCH; i++)
                sum.add(formula, first + i >= rows.width - AUXILIARY_ROWS, rows.weights[vector + i], dots[i]);
        }
        return sum.total(auxiliary_cap);
    }
};

// 16-bit tensor-core products, for dimensions up to 128 in steps of 32. FP8 keys are widened to fp16, exactly. The
// order of the dimensions is free as long as both operands share it, so each lane loads eight that lie together.
template <DType VectorType> class TensorKeys {
    static constexpr int PARTS = 4;
    uint4 parts[4][PARTS]; // of the keys of lanes 8 i + lane / 4
    int dim;

    static DEVICE uint32_t widen_fp8(uint32_t four, uint32_t selector) {
        const uint32_t pair = __byte_perm(four, 0, selector), shifted = (pair & 0x80008000) | (pair >> 1 & 0x3F803F80);
        uint32_t widened = 0; // the exponent's bias is short by 8
        asm("mul.f16x2 %0, %1, %2;" : "=r"(widened) : "r"(shifted), "r"(0x5C005C00));
        return widened;
    }

    static DEVICE uint4 load_eight(const KeySet &keys, size_t place) {
        if (keys.type != DTYPE_E4M3) return __ldg(static_cast<const uint4 *>(keys.vectors) + place / 8);
        const uint2 bytes = __ldg(static_cast<const uint2 *>(keys.vectors) + place / 8);
        return {widen_fp8(bytes.x, 0x1404), widen_fp8(bytes.x, 0x3424), widen_fp8(bytes.y, 0x1404),
                widen_fp8(bytes.y, 0x3424)};
    }

    DEVICE void multiply(float (&dots)[2][4], const uint4 *vector) const {
        const auto mma = VectorType == DTYPE_F16 ? mma_f16 : mma_bf16;
#pragma unroll
        for (int part = 0; part < PARTS; part++) {
            if (32 * part >= dim) break;
            const uint4 b = __ldg(vector + 4 * part);
#pragma unroll
            for (int tile = 0; tile < 2; tile++) {
                const uint4 top = parts[2 * tile][part], bottom = parts[2 * tile + 1][part];
                mma(dots[tile], {top.x, bottom.x, top.y, bottom.y}, {b.x, b.y});
                mma(dots[tile], {top.z, bottom.z, top.w, bottom.w}, {b.z, b.w});
            }
        }
    }

  public:
    static bool fits(DType key_type, int key_dim) {
        return key_type != DTYPE_F32 && key_dim % 32 == 0 && key_dim <= 32 * PARTS;
    }

    DEVICE TensorKeys(const KeySet &keys, int key) : dim(keys.dim) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const size_t start = size_t(__shfl_sync(ALL_LANES, key, 8 * i + lane_id() / 4)) * dim + lane_id() % 4 * 8;
#pragma unroll
            for (int part = 0; part < PARTS; part++)
                parts[i][part] = load_eight(keys, start + min(32 * part, dim - 32));
        }
    }

    DEVICE float sum(const RowSet &rows, int row, Formula formula, float auxiliary_cap) const {
        FormulaSum sums[4];
        for (int first = 0; first < rows.width; first += VECTOR_BATCH) {
            const size_t vector = size_t(row) * rows.width + first;
            const float2 weights = __ldg(reinterpret_cast<const float2 *>(rows.weights + vector) + lane_id() % 4);
            float dots[2][4] = {};
            multiply(dots,
                     static_cast<const uint4 *>(rows.vectors) + (vector + lane_id() / 4) * (dim / 8) + lane_id() % 4);
            const bool is_last_pair = first + lane_id() % 4 * 2 == rows.width - AUXILIARY_ROWS;
#pragma unroll
            for (int i = 0; i < 8; i++)
                sums[i / 2].add(formula, is_last_pair, i % 2 ? weights.y : weights.x, dots[i / 4][i % 4]);
        }
        float own = 0;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const float total =
                __shfl_sync(ALL_LANES, lanes_sum(sums[i].total(auxiliary_cap), 1, 4), lane_id() % 8 * 4);
            if (lane_id() / 8 == i) own = total;
        }
        return own;
    }
};
