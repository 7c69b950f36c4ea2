// How codes lie in device memory: [sequence][tile][word][CODE_TILE keys], in 32-bit words. A warp reads one word of a
// whole tile with one 16-byte load for each lane, whatever the length of the code.
#pragma once

#include "cuda/device.cuh"
#include "cuda/warp.cuh"

constexpr int CODE_TILE = 128, MOST_WORDS = MOST_BITS / 32;

struct Codes {
    uint32_t *memory;
    int tiles, words;

    __host__ __device__ explicit Codes(const BinaryIndex &index)
        : memory(static_cast<uint32_t *>(index.codes)), tiles(CEIL_DIV(index.capacity, CODE_TILE)),
          words(CEIL_DIV(index.bits, 32)) {}

    __host__ __device__ uint32_t &at(int sequence, int key, int word) const {
        return memory[((size_t(sequence) * tiles + key / CODE_TILE) * words + word) * CODE_TILE + key % CODE_TILE];
    }

    // +1 or -1.
    DEVICE float sign(int sequence, int key, int bit) const {
        return at(sequence, key, bit / 32) >> bit % 32 & 1 ? -1.0F : 1.0F;
    }
};

// Records the squared error of a key's code, which rounding may have made negative.
DEVICE void store_error(const BinaryIndex &index, int sequence, int key, float error) {
    index.errors[size_t(sequence) * index.capacity + key] = fmaxf(error, 0);
    if (!isfinite(error) && index.taints) index.taints[sequence] = NAN;
}

// One word of a finished code, with whichever of the error bits lie in it, if the index has any.
DEVICE uint32_t with_error_bits(const BinaryIndex &index, int sequence, float error, int word, uint32_t code) {
    if (!index.error_steps) return code;
    const float steps = error / index.error_steps[sequence];
    const int level = (steps >= 1) + (steps >= 2) + (steps >= 3);
#pragma unroll
    for (int i = 0; i < ERROR_BITS; i++) {
        const int bit = index.bits - ERROR_BITS + i;
        if (bit / 32 == word) code = (code & ~(1U << bit % 32)) | uint32_t(~level >> i & 1) << bit % 32;
    }
    return code;
}
