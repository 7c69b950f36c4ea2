// The greedy fit without a residual matrix. With R = K - H P over the bits so far,
//   u = sign(K v - H (P v))   and   u^T R = u^T K - (u^T H) P,
// so a bit costs one pass over the keys as they are stored, and u^T H is a count of disagreeing bits.
#include "cuda/attention/codes.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/attention/key_rows.cuh"

extern "C" {
#include "engine/workload.h"
}

namespace {

constexpr int WARPS = 8, THREADS = 32 * WARPS, UPDATE_THREADS = 1024;

struct FitJob {
    KeyRange keys;
    BinaryIndex index;
    int blocks;        // for each stream
    float *directions; // [streams, dim]: v
    float *overlaps;   // [streams, bits]: P v
    float *partials;   // [streams, blocks, dim + bits]: u^T K, then the keys on which u disagrees with each earlier bit
};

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

// What each value of each nibble of a code adds to H (P v).
using NibbleTable = float[MOST_BITS / 4][16];

DEVICE void fill_table(NibbleTable &table, const float *overlaps, int bit) {
    for (int i = int(threadIdx.x); i < ROUND_UP(bit + 1, 32) * 4; i += THREADS) {
        float sum = 0;
        for (int j = 0, earlier = i / 16 * 4; j < 4 && earlier < bit; j++, earlier++)
            sum += i >> j & 1 ? -overlaps[earlier] : overlaps[earlier];
        table[i / 16][i % 16] = sum;
    }
}

DEVICE float explained_part(const NibbleTable &table, const Codes &codes, int stream, int key, int bit) {
    float sum = 0;
    for (int word = 0; 32 * word < bit; word++) {
        const uint32_t code = codes.at(stream, key, word);
#pragma unroll
        for (int i = 0; i < 8; i++) sum += table[8 * word + i][code >> 4 * i & 15];
    }
    return sum;
}

// Stores the new bit, clears those above it, and counts for each lane's earlier bits the keys that disagree.
DEVICE void record_bit(const Codes &codes, int stream, int key, bool real, int bit, bool negative, int *disagreements) {
    for (int word = 0; word <= bit / 32; word++) {
        uint32_t &stored = codes.at(stream, key, word);
        const uint32_t code = stored, mask = 1U << bit % 32;
        disagreements[32 * word] += __popc(transpose_bits(!real ? 0 : negative ? ~code : code));
        if (real && word == bit / 32) stored = (code & (mask - 1)) | (negative ? mask : 0);
    }
}

// `backwards` alternates, so that a pass starts on the keys that the last one left in L2.
template <DType Type, int Chunks>
__global__ __launch_bounds__(THREADS, 3) void split_keys(FitJob job, int bit, bool backwards) {
    __shared__ NibbleTable table;
    __shared__ int disagreements[WARPS][MOST_BITS];
    __shared__ float sums[WARPS][Chunks * CHUNK_DIM];
    const KeyRange &keys = job.keys;
    const Codes codes(job.index);
    const int stream = int(blockIdx.y), groups = CEIL_DIV(keys.count, 32);
    fill_table(table, job.overlaps + size_t(stream) * job.index.bits, bit);
    for (int i = lane_id(); i < MOST_BITS; i += 32) disagreements[warp_id()][i] = 0;
    __syncthreads();

    const auto direction = WarpRow<Chunks>::template load<DTYPE_F32>(job.directions, stream, keys.dim);
    WarpRow<Chunks> sum = {};
    for (int turn = int(blockIdx.x) * WARPS + warp_id(); turn < groups; turn += job.blocks * WARPS) {
        // The lanes of a slot each own its key in one of four batches.
        const int first = 32 * (backwards ? groups - 1 - turn : turn),
                  own = first + lane_id() % 4 * BATCH_KEYS + batch_slot();
        const int key = keys.first + min(own, keys.count - 1);
        const float explained = explained_part(table, codes, stream, key, bit);
        bool negative = false;
#pragma unroll 2
        for (int part = 0; part < 4; part++) {
            const int row = first + part * BATCH_KEYS + batch_slot();
            const KeyBatch<Type, Chunks> batch(keys.rows, size_t(stream) * keys.pitch, min(row, keys.count - 1),
                                               keys.dim);
            const bool below = batch.dots(direction) < __shfl_sync(ALL_LANES, explained, part, 4);
            batch.add_to(sum, row >= keys.count ? 0.0F : below ? -1.0F : 1.0F);
            if (part == lane_id() % 4) negative = below;
        }
        record_bit(codes, stream, key, own < keys.count, bit, negative, &disagreements[warp_id()][lane_id()]);
    }

    sum.store(sums[warp_id()], keys.dim);
    __syncthreads();
    float *partial = job.partials + (size_t(stream) * job.blocks + blockIdx.x) * (keys.dim + job.index.bits);
    for (int i = int(threadIdx.x); i < keys.dim + bit; i += THREADS) {
        float total = 0;
        for (int warp = 0; warp < WARPS; warp++)
            total += i < keys.dim ? sums[warp][i] : float(disagreements[warp][i - keys.dim]);
        partial[i] = total;
    }
}

// Sums the blocks' partials into row `bit` of the basis.
DEVICE void finish_row(const FitJob &job, int stream, int bit, float *basis) {
    constexpr int SHARERS = 4; // lanes to a sum
    __shared__ double totals[MOST_DIM + MOST_BITS];
    const int dim = job.keys.dim, width = dim + job.index.bits, sharer = lane_id() / 8;
    const int own = warp_id() * 8 + lane_id() % 8, stride = UPDATE_THREADS / SHARERS;
    for (int first = 0; first < dim + bit; first += stride) {
        const int i = min(first + own, dim + bit - 1);
        double total = 0;
#pragma unroll 16
        for (int block = sharer; block < job.blocks; block += SHARERS)
            total += job.partials[(size_t(stream) * job.blocks + block) * width + i];
        total = lanes_sum(total, 8);
        if (sharer == 0 && i == first + own) totals[i] = i < dim ? total : job.keys.count - 2 * total;
    }
    __syncthreads();
    for (int first = 0; first < dim; first += stride) {
        const int column = min(first + own, dim - 1);
        double explained = 0;
#pragma unroll 16
        for (int earlier = sharer; earlier < bit; earlier += SHARERS)
            explained += totals[dim + earlier] * basis[earlier * dim + column];
        explained = lanes_sum(explained, 8);
        if (sharer == 0 && column == first + own)
            basis[bit * dim + column] = float((totals[column] - explained) / job.keys.count);
    }
    __syncthreads();
}

// Finishes the pass over `bit`, if there was one, and sets up the next: the same bit again, or the one after.
__global__ __launch_bounds__(UPDATE_THREADS) void advance(FitJob job, int bit, int next_bit, const float *directions) {
    const int stream = int(blockIdx.x), dim = job.keys.dim, bits = job.index.bits;
    float *basis = job.index.basis + size_t(stream) * bits * dim;
    if (bit >= 0) finish_row(job, stream, bit, basis);
    if (next_bit == bits) return;
    const float *direction = (next_bit == bit ? basis : directions + size_t(stream) * bits * dim) + next_bit * dim;
    for (int column = int(threadIdx.x); column < dim; column += UPDATE_THREADS)
        job.directions[size_t(stream) * dim + column] = direction[column];
    constexpr int ROW_LANES = 16;
    for (int first = 0; first < next_bit; first += UPDATE_THREADS / ROW_LANES) {
        const int earlier = min(first + int(threadIdx.x) / ROW_LANES, next_bit - 1);
        float sum = 0;
#pragma unroll 8
        for (int column = lane_id() % ROW_LANES; column < dim; column += ROW_LANES)
            sum = fmaf(basis[earlier * dim + column], direction[column], sum);
        sum = lanes_sum(sum, 1, ROW_LANES);
        if (lane_id() % ROW_LANES == 0) job.overlaps[size_t(stream) * bits + earlier] = sum;
    }
}

template <DType Type, int Chunks>
Status fit_bits(Cuda &cuda, FitJob job, const float *directions, int refinements, Error *error) {
    const KeyRange &keys = job.keys;
    const int bits = job.index.bits;

    int resident = 0;
    CUDA_TRY(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, split_keys<Type, Chunks>, THREADS, 0));
    job.blocks = std::clamp(resident * cuda.multiprocessors / keys.streams, 1, CEIL_DIV(keys.count, THREADS));
    TRY(carve_scratch(cuda, error, [&](Carver &carve) {
        carve(job.directions, size_t(keys.streams) * keys.dim);
        carve(job.overlaps, size_t(keys.streams) * bits);
        carve(job.partials, size_t(keys.streams) * job.blocks * (keys.dim + bits));
        carve(job.index.gram, size_t(keys.streams) * bits * bits);
    }));
    const Grid passes = {dim3(job.blocks, keys.streams), THREADS}, updates = {dim3(keys.streams), UPDATE_THREADS};
    TRY(launch(cuda, error, updates, advance, job, -1, 0, directions));
    for (int pass = 0; pass < bits * (1 + refinements); pass++) {
        const int bit = pass / (1 + refinements);
        TRY(launch(cuda, error, passes, split_keys<Type, Chunks>, job, bit, pass % 2 == 1));
        TRY(launch(cuda, error, updates, advance, job, bit, (pass + 1) / (1 + refinements), directions));
    }
    TRY(compute_gram(cuda, job.index, error));
    return cuda_binary_encode(&cuda, &keys, &job.index, true, 0, error); // for the errors
}

} // namespace

Status cuda_binary_fit(Backend *backend, const KeyRange *keys, const BinaryIndex *index, const float *directions,
                       int refinements, Error *error) {
    Cuda &cuda = cuda_of(backend);
    if (keys->count == 0)
        return cuda_check(
            cudaMemsetAsync(index->basis, 0, sizeof(float) * index->streams * index->bits * index->dim, cuda.stream),
            error);
    return with_row_shape(keys->type, keys->dim, [&](auto type, auto chunks) {
        return fit_bits<type(), chunks()>(cuda, {*keys, *index}, directions, refinements, error);
    });
}
