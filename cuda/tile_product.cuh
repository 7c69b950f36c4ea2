// A block's 64 x 64 tile of a matrix product in plain fp32, for the kernels whose speed does not decide a comparison.
#pragma once

#include "cuda/warp.cuh"

constexpr int PRODUCT_TILE = 64, PRODUCT_THREADS = 256;

// Which way an operand's elements lie next to each other in memory.
enum Adjacent { ALONG_TERMS, ACROSS_TERMS };

// A thread holds four rows by four columns. Each sum takes its terms in order, by fused multiply-adds.
struct TileProduct {
    float sums[4][4] = {};

    static DEVICE int first_row() {
        return int(threadIdx.x) / 16 * 4;
    }
    static DEVICE int first_column() {
        return int(threadIdx.x) % 16 * 4;
    }

    // Adds left(row, term) * right(column, term) over the terms [first, end). All threads of the block call it.
    template <Adjacent LeftOrder, Adjacent RightOrder, class Left, class Right>
    DEVICE void add(int first, int end, Left left, Right right) {
        constexpr int DEPTH = 16;
        __shared__ __align__(16) float lefts[DEPTH][PRODUCT_TILE + 4], rights[DEPTH][PRODUCT_TILE + 4];
        for (int start = first; start < end; start += DEPTH) {
            const auto stage = [&](auto &to, Adjacent order, auto element) {
#pragma unroll
                for (int i = int(threadIdx.x); i < DEPTH * PRODUCT_TILE; i += PRODUCT_THREADS) {
                    const int term = order == ALONG_TERMS ? i % DEPTH : i / PRODUCT_TILE;
                    const int line = order == ALONG_TERMS ? i / DEPTH : i % PRODUCT_TILE;
                    to[term][line] = start + term < end ? element(line, start + term) : 0.0F;
                }
            };
            __syncthreads();
            stage(lefts, LeftOrder, left);
            stage(rights, RightOrder, right);
            __syncthreads();
#pragma unroll
            for (int term = 0; term < DEPTH; term++)
#pragma unroll
                for (int i = 0; i < 16; i++)
                    sums[i / 4][i % 4] = fmaf(lefts[term][first_row() + i / 4], rights[term][first_column() + i % 4],
                                              sums[i / 4][i % 4]);
        }
    }

    // Calls visit(row, column, sum) for the thread's sums.
    template <class Visit> DEVICE void for_each(Visit visit) const {
#pragma unroll
        for (int i = 0; i < 16; i++) visit(first_row() + i / 4, first_column() + i % 4, sums[i / 4][i % 4]);
    }
};
