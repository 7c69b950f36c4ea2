// Fits BinaryPC's basis, one bit after another. Each bit, and each of its refinements, takes one pass over the keys:
// it gives every key its sign, and adds up the keys with those signs to get the bit's basis row. A fit without
// refinements goes to fit_spans.cu where it can, which needs fewer passes.
#include "cuda/attention/fit_parts.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/attention/key_rows.cuh"

extern "C" {
#include "engine/base/limits.h"
}

namespace {

struct FitJob {
    KeyRange keys;
    BinaryIndex index;
    float *directions; // [sequences, dim]: v
    float *overlaps;   // [sequences, bits]: P v
    float *partials;
};

// `backwards` alternates, so that a pass starts on the keys that the last one left in L2.
template <DType Type, int Chunks>
__global__ __launch_bounds__(FIT_THREADS, 3) void split_keys(FitJob job, int bit, bool backwards) {
    __shared__ BitSplit::Shared shared;
    __shared__ float sums[FIT_WARPS][Chunks * CHUNK_DIM];
    const KeyRange &keys = job.keys;
    const int sequence = int(blockIdx.y), groups = CEIL_DIV(keys.count, 32);
    const BitSplit split(shared, job.index, bit, job.overlaps + size_t(sequence) * job.index.bits, 1);

    const auto direction = WarpRow<Chunks>::template load<DTYPE_F32>(job.directions, sequence, keys.dim);
    WarpRow<Chunks> sum = {};
    for (int turn = int(blockIdx.x) * FIT_WARPS + warp_id(); turn < groups; turn += int(gridDim.x) * FIT_WARPS) {
        // The lanes of a slot each own its key in one of four batches.
        const int first = 32 * (backwards ? groups - 1 - turn : turn),
                  own = first + lane_id() % 4 * BATCH_KEYS + batch_slot();
        const int key = keys.first + min(own, keys.count - 1);
        const float explained = split.explained(key);
        bool negative = false;
#pragma unroll 2
        for (int part = 0; part < 4; part++) {
            const int row = first + part * BATCH_KEYS + batch_slot();
            const KeyBatch<Type, Chunks> batch(keys.rows, size_t(sequence) * keys.pitch, min(row, keys.count - 1),
                                               keys.dim);
            const bool below = batch.dots(direction) < __shfl_sync(ALL_LANES, explained, part, 4);
            batch.add_to(sum, row >= keys.count ? 0.0F : below ? -1.0F : 1.0F);
            if (part == lane_id() % 4) negative = below;
        }
        split.record(key, own < keys.count, negative);
    }
    sum.store(sums[warp_id()], keys.dim);
    split.store(sums, keys.dim, job.partials);
}

// Finishes the pass over `bit`, if there was one, and sets up the next: the same bit again, or the one after.
__global__ __launch_bounds__(UPDATE_THREADS) void advance(FitJob job, int bit, int next_bit, const float *directions,
                                                          int blocks) {
    __shared__ double sums[MOST_DIM], agreements[MOST_BITS];
    const int sequence = int(blockIdx.x), dim = job.keys.dim, bits = job.index.bits;
    float *basis = job.index.basis + size_t(sequence) * bits * dim;
    if (bit >= 0) {
        add_partials(job.partials, blocks, dim, bit, job.keys.count, sums, agreements);
        solve_row(sums, agreements, bit, job.keys.count, dim, basis);
    }
    if (next_bit == bits) return;
    const float *direction = (next_bit == bit ? basis : directions + size_t(sequence) * bits * dim) + next_bit * dim;
    for (int column = int(threadIdx.x); column < dim; column += UPDATE_THREADS)
        job.directions[size_t(sequence) * dim + column] = direction[column];
    find_overlaps(basis, next_bit, direction, 1, dim, 1, job.overlaps + size_t(sequence) * bits);
}

template <DType Type, int Chunks>
Status fit_bits(Cuda &cuda, FitJob job, const float *directions, int refinements, Error *error) {
    const KeyRange &keys = job.keys;
    LaunchGrid passes = {}, updates = {dim3(keys.sequences), UPDATE_THREADS};
    TRY(fit_grid(cuda, split_keys<Type, Chunks>, keys, passes, error));
    const int bits = job.index.bits, blocks = int(passes.blocks.x);
    TRY(carve_scratch(cuda, error, [&](Carver &carve) {
        carve(job.directions, size_t(keys.sequences) * keys.dim);
        carve(job.overlaps, size_t(keys.sequences) * bits);
        carve(job.partials, size_t(keys.sequences) * blocks * (keys.dim + bits));
    }));
    TRY(launch(cuda, error, updates, advance, job, -1, 0, directions, blocks));
    for (int pass = 0; pass < bits * (1 + refinements); pass++) {
        const int bit = pass / (1 + refinements);
        TRY(launch(cuda, error, passes, split_keys<Type, Chunks>, job, bit, pass % 2 == 1));
        TRY(launch(cuda, error, updates, advance, job, bit, (pass + 1) / (1 + refinements), directions, blocks));
    }
    return STATUS_OK;
}

} // namespace

Status cuda_binary_fit(Backend *backend, const KeyRange *keys, const BinaryIndex *index, const float *directions,
                       int refinements, Error *error) {
    Cuda &cuda = cuda_of(backend);
    const size_t rows = size_t(index->sequences) * index->bits;
    if (keys->count == 0)
        return cuda_check(cudaMemsetAsync(index->basis, 0, sizeof(float) * rows * index->dim, cuda.stream), error);
    TRY(with_row_shape(keys->type, keys->dim, [&](auto type, auto chunks) {
        return chunks() == 1 && refinements == 0
                   ? fit_by_spans(cuda, *keys, *index, directions, error)
                   : fit_bits<type(), chunks()>(cuda, {*keys, *index}, directions, refinements, error);
    }));
    BinaryIndex fitted = *index;
    TRY(carve_scratch(cuda, error, [&](Carver &carve) { carve(fitted.gram, rows * index->bits); }));
    TRY(compute_gram(cuda, fitted, error));
    return cuda_binary_encode(backend, keys, &fitted, true, 0, error); // for the errors
}
