// fp32 vectors in shared memory, and their products with each other, for a block that plans one row's bound.
#pragma once

#include "cuda/elements.cuh"

template <int Threads> struct SharedVectors {
    static constexpr int WARPS = Threads / 32;
    float *vectors;
    int columns; // a multiple of 32; four more floats follow each vector, which spreads them over the banks

    DEVICE float *vector(int i) const {
        return vectors + i * (columns + 4);
    }

    // Multiplies the first `count` vectors with `others` from `first_other` on, 4 by 4 for each thread at a time.
    // Calls visit(i, j, block, product so far) after each block of 32 dimensions.
    template <class Visit> DEVICE void multiply(int count, int first_other, int others, Visit visit) const {
        constexpr int WIDE = 4;
        const int down = CEIL_DIV(count, 4), across = CEIL_DIV(others, WIDE);
        for (int tile = int(threadIdx.x); tile < down * across; tile += Threads) {
            const auto left = [&](int i) { return tile / across + i * down; };
            const auto right = [&](int j) { return tile % across + j * across; };
            float sums[4][WIDE] = {};
            for (int block = 0; 32 * block < columns; block++) {
#pragma unroll 2
                for (int column = 32 * block; column < 32 * block + 32; column += 4) {
                    const auto four = [&](int i) { return *reinterpret_cast<const float4 *>(vector(i) + column); };
#pragma unroll
                    for (int i = 0; i < 4 * WIDE; i++)
                        sums[i / WIDE][i % WIDE] =
                            add_dot(sums[i / WIDE][i % WIDE], four(min(left(i / WIDE), count - 1)),
                                    four(first_other + min(right(i % WIDE), others - 1)));
                }
#pragma unroll
                for (int i = 0; i < 4 * WIDE; i++)
                    if (left(i / WIDE) < count && right(i % WIDE) < others)
                        visit(left(i / WIDE), right(i % WIDE), block, sums[i / WIDE][i % WIDE]);
            }
        }
    }

    // The same on tensor cores, 16 by 16 for each warp at a time. They read 11 bits of each number, so this serves FP8
    // vectors, and choices on which no proof rests. Calls visit(i, j, product, prefixes), where the last is the sum of
    // the product's magnitudes after each block of 32 dimensions but the last.
    template <class Visit> DEVICE void multiply_roughly(int count, int first_other, int others, Visit visit) const {
        const int across = CEIL_DIV(others, 16);
        for (int tile = warp_id(); tile < CEIL_DIV(count, 16) * across; tile += WARPS) {
            const int top = tile / across * 16, left = tile % across * 16, part = lane_id() / 16 * 4;
            const uint32_t a_row = shared_address(vector(min(top + lane_id() % 16, count - 1)) + part);
            const uint32_t b_row = shared_address(vector(first_other + min(left + lane_id() % 16, others - 1)) + part);
            float sums[2][4] = {}, prefixes[8] = {};
#pragma unroll 2
            for (int block = 0; block < columns; block += 32) {
#pragma unroll
                for (int k = 0; k < 8; k++) prefixes[k] += fabsf(sums[k / 4][k % 4]);
#pragma unroll
                for (int step = 0; step < 32; step += 8) {
                    const uint4 a = load_matrices(a_row + sizeof(float) * (block + step));
                    const uint4 b = load_matrices(b_row + sizeof(float) * (block + step));
                    mma_tf32(sums[0], a, {b.x, b.z});
                    mma_tf32(sums[1], a, {b.y, b.w});
                }
            }
#pragma unroll
            for (int k = 0; k < 8; k++) {
                const int i = top + lane_id() / 4 + k / 2 % 2 * 8, j = left + k / 4 * 8 + lane_id() % 4 * 2 + k % 2;
                if (i < count && j < others) visit(i, j, sums[k / 4][k % 4], prefixes[k]);
            }
        }
    }
};
