// The greedy fit without a residual matrix. With R = K - H P over the bits so far,
//   u = sign(K v - H (P v))   and   u^T R = u^T K - (u^T H) P,
// so it reads the keys as they are stored, and u^T H is a count of disagreeing bits. These are the parts of both fits.
#pragma once

#include "cuda/attention/codes.cuh"

constexpr int FIT_WARPS = 8, FIT_THREADS = 32 * FIT_WARPS, UPDATE_THREADS = 1024;

// Blocks for each sequence that fill the card once.
template <class Kernel>
Status fit_grid(const Cuda &cuda, Kernel kernel, const KeyRange &keys, LaunchGrid &grid, Error *error) {
    int resident = 0;
    CUDA_TRY(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, FIT_THREADS, 0));
    const int blocks =
        std::clamp(resident * cuda.multiprocessors / keys.sequences, 1, CEIL_DIV(keys.count, FIT_THREADS));
    grid = {dim3(blocks, keys.sequences), FIT_THREADS};
    return STATUS_OK;
}

// Lane i receives bit i of every lane's word.
DEVICE uint32_t transpose_bits(uint32_t word) {
    uint32_t low_columns = 0x0000FFFF;
#pragma unroll
    for (int step = 16; step > 0; step /= 2, low_columns ^= low_columns << step) {
        const uint32_t other = __shfl_xor_sync(ALL_LANES, word, step);
        word = lane_id() & step ? (word & ~low_columns) | (other >> step & low_columns)
                                : (word & low_columns) | (other << step & ~low_columns);
    }
    return word;
}

// A block's share of deciding one bit for the sequence blockIdx.y, with a key for each lane.
class BitSplit {
  public:
    struct Shared {
        float table[MOST_BITS / 4][16]; // what each value of each nibble of a code adds to H (P v)
        int disagreements[FIT_WARPS][MOST_BITS];
    };

  private:
    Shared &shared;
    Codes codes;
    int bit;

  public:
    // P v lies at every `stride`-th place of `overlaps`. Ends with a barrier.
    DEVICE BitSplit(Shared &own, const BinaryIndex &index, int given_bit, const float *overlaps, int stride)
        : shared(own), codes(index), bit(given_bit) {
        for (int i = int(threadIdx.x); i < ROUND_UP(bit + 1, 32) * 4; i += FIT_THREADS) {
            float sum = 0;
            for (int j = 0, earlier = i / 16 * 4; j < 4 && earlier < bit; j++, earlier++)
                sum += i >> j & 1 ? -overlaps[earlier * stride] : overlaps[earlier * stride];
            shared.table[i / 16][i % 16] = sum;
        }
        for (int i = lane_id(); i < MOST_BITS; i += 32) shared.disagreements[warp_id()][i] = 0;
        __syncthreads();
    }

    // The key's row of H (P v).
    DEVICE float explained(int key) const {
        float sum = 0;
        for (int word = 0; 32 * word < bit; word++) {
            const uint32_t code = codes.at(int(blockIdx.y), key, word);
#pragma unroll
            for (int i = 0; i < 8; i++) sum += shared.table[8 * word + i][code >> 4 * i & 15];
        }
        return sum;
    }

    // Stores the new bit, clears those above it, and counts the keys that disagree with each earlier bit.
    DEVICE void record(int key, bool real, bool negative) const {
        for (int word = 0; word <= bit / 32; word++) {
            uint32_t &stored = codes.at(int(blockIdx.y), key, word);
            const uint32_t code = stored, mask = 1U << bit % 32;
            shared.disagreements[warp_id()][32 * word + lane_id()] += __popc(transpose_bits(!real      ? 0
                                                                                            : negative ? ~code
                                                                                                       : code));
            if (real && word == bit / 32) stored = (code & (mask - 1)) | (negative ? mask : 0);
        }
    }

    // Writes the block's row of `partials` [sequences, blocks, width + bit]: the total of the warps' `sums`, then the
    // disagreements. Starts with a barrier.
    template <int Pitch> DEVICE void store(const float (&sums)[FIT_WARPS][Pitch], int width, float *partials) const {
        __syncthreads();
        float *partial = partials + (size_t(blockIdx.y) * gridDim.x + blockIdx.x) * (width + bit);
        for (int i = int(threadIdx.x); i < width + bit; i += FIT_THREADS) {
            float total = 0;
            for (int warp = 0; warp < FIT_WARPS; warp++)
                total += i < width ? sums[warp][i] : float(shared.disagreements[warp][i - width]);
            partial[i] = total;
        }
    }
};

// ---- Between passes, a block of UPDATE_THREADS works for the sequence blockIdx.x. Each function ends with a barrier
// ----

// Calls finish(i, total of term(i, j) over j < terms) for each i < count, with four lanes to a total.
template <class Term, class Finish> DEVICE void add_up(int count, int terms, Term term, Finish finish) {
    constexpr int SHARERS = 4;
    const int own = warp_id() * 8 + lane_id() % 8, sharer = lane_id() / 8;
    for (int first = 0; first < count; first += UPDATE_THREADS / SHARERS) {
        const int i = min(first + own, count - 1);
        double total = 0;
#pragma unroll 16
        for (int j = sharer; j < terms; j += SHARERS) total += term(i, j);
        total = lanes_sum(total, 8);
        if (sharer == 0 && i == first + own) finish(i, total);
    }
    __syncthreads();
}

// Adds up the blocks' rows of `width` sums and `bit` disagreements. The latter become u^T H.
DEVICE void add_partials(const float *partials, int blocks, int width, int bit, int keys, double *sums,
                         double *agreements) {
    const float *own = partials + size_t(blockIdx.x) * blocks * (width + bit);
    add_up(
        width + bit, blocks, [&](int i, int block) { return own[block * (width + bit) + i]; },
        [&](int i, double total) {
            if (i < width)
                sums[i] = total;
            else
                agreements[i - width] = keys - 2 * total;
        });
}

// Row `bit` of `rows` [bits, width], from u^T K and u^T H.
DEVICE void solve_row(const double *sums, const double *agreements, int bit, int keys, int width, float *rows) {
    add_up(
        width, bit, [&](int column, int earlier) { return agreements[earlier] * rows[earlier * width + column]; },
        [&](int column, double explained) { rows[bit * width + column] = float((sums[column] - explained) / keys); });
}

// The products [rows, count] of the basis's first rows with `count` directions.
DEVICE void find_overlaps(const float *basis, int rows, const float *directions, int count, int dim, int pitch,
                          float *overlaps) {
    add_up(
        rows * count, dim,
        [&](int i, int column) { return basis[i / count * dim + column] * directions[i % count * dim + column]; },
        [&](int i, double product) { overlaps[i / count * pitch + i % count] = float(product); });
}
