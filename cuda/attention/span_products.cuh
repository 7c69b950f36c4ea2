// A warp's products of keys with the rows of a small matrix, on tensor cores. Encoding and whitening are made of them.
#pragma once

#include "cuda/elements.cuh"

constexpr int SPAN = 64;

// Products of 32 keys with SPAN rows, in fp32 precision from pairs of tf32 numbers.
struct SpanProducts {
    float sums[2][SPAN / 8][4] = {};

    // Adds 16 columns, four from each lane of a quad: left[i] is of key 8 i + lane / 4, right(row) of that row.
    template <bool LeftIsShort, class Right> DEVICE void add(const float4 (&left)[4], Right right) {
#pragma unroll
        for (int tile = 0; tile < SPAN / 8; tile++) {
            const float4 row = right(8 * tile + lane_id() / 4);
#pragma unroll
            for (int part = 0; part < 4; part++) {
                const int half = part % 2;
                const float4 top = left[2 * half], bottom = left[2 * half + 1];
                const float4 a =
                    part / 2 ? float4{top.z, bottom.z, top.w, bottom.w} : float4{top.x, bottom.x, top.y, bottom.y};
                const float2 b = part / 2 ? float2{row.z, row.w} : float2{row.x, row.y};
                const uint4 a_head = {tf32_head(a.x), tf32_head(a.y), tf32_head(a.z), tf32_head(a.w)};
                const uint2 b_head = {tf32_head(b.x), tf32_head(b.y)};
                mma_tf32(sums[half][tile], a_head, {tf32_tail(b.x), tf32_tail(b.y)});
                if (!LeftIsShort)
                    mma_tf32(sums[half][tile], {tf32_tail(a.x), tf32_tail(a.y), tf32_tail(a.z), tf32_tail(a.w)},
                             b_head);
                mma_tf32(sums[half][tile], a_head, b_head);
            }
        }
    }

    // Calls visit(key, row, products) for the lane's products with a row and the next.
    template <class Visit> DEVICE void for_each_pair(Visit visit) const {
#pragma unroll
        for (int i = 0; i < SPAN / 2; i++) {
            const float(&tile)[4] = sums[i / 16][i / 2 % 8];
            visit(i / 16 * 16 + i % 2 * 8 + lane_id() / 4, i / 2 % 8 * 8 + lane_id() % 4 * 2,
                  float2{tile[i % 2 * 2], tile[i % 2 * 2 + 1]});
        }
    }

    // Hands each lane the products of one key, through `buffer`.
    DEVICE void transpose(float (&products)[SPAN], float (*buffer)[33]) const {
#pragma unroll
        for (int first = 0; first < SPAN; first += 32) {
            __syncwarp();
#pragma unroll
            for (int i = 0; i < 32; i++)
                buffer[i / 16 * 16 + i / 2 % 2 * 8 + lane_id() / 4][i / 4 % 4 * 8 + lane_id() % 4 * 2 + i % 2] =
                    sums[i / 16][first / 8 + i / 4 % 4][i % 4];
            __syncwarp();
#pragma unroll
            for (int i = 0; i < 32; i++) products[first + i] = buffer[lane_id()][i];
        }
    }
};
