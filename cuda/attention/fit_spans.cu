// The fit when all directions are known beforehand. One pass over the keys projects them on a span of eight directions,
// and takes u^T K for the span before. The span's bits are then fitted on those projections, which are far smaller.
#include "cuda/attention/fit_parts.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/attention/key_rows.cuh"

namespace {

constexpr int SPAN = 8;

struct SpanFit {
    KeyRange keys;
    BinaryIndex index;
    const float *directions; // [sequences, bits, dim]
    float *projections;      // [sequences, SPAN, keys]: K v
    float *overlaps;         // [sequences, bits, SPAN]: P v, which is the basis of the projections
    double *agreements;      // [sequences, SPAN, bits]: u^T H
    float *partials;

    DEVICE float *projections_of(unsigned sequence, int place) const {
        return projections + (size_t(sequence) * SPAN + place) * keys.count;
    }
    DEVICE float *overlaps_of(unsigned sequence) const {
        return overlaps + size_t(sequence) * index.bits * SPAN;
    }
    DEVICE double *agreements_of(unsigned sequence, int bit) const {
        return agreements + (size_t(sequence) * SPAN + bit % SPAN) * index.bits;
    }
};

// Between the spans that end and start at `first_bit`. Its partials are [sequences, blocks, SPAN, dim].
template <DType Type> __global__ __launch_bounds__(FIT_THREADS, 2) void sweep_keys(SpanFit job, int first_bit) {
    __shared__ WarpRow<1> directions[SPAN][32];
    __shared__ float warp_sums[FIT_WARPS][SPAN * CHUNK_DIM];
    static_assert(SPAN == FIT_WARPS, "each warp loads one direction");
    const KeyRange &keys = job.keys;
    const int sequence = int(blockIdx.y), bits = job.index.bits, earlier = max(first_bit - SPAN, 0);
    directions[warp_id()][lane_id()] = WarpRow<1>::load<DTYPE_F32>(
        job.directions, size_t(sequence) * bits + min(first_bit + warp_id(), bits - 1), keys.dim);
    __syncthreads();

    WarpRow<1> sums[SPAN] = {};
    for (int first = BATCH_KEYS * (int(blockIdx.x) * FIT_WARPS + warp_id()); first < keys.count;
         first += BATCH_KEYS * FIT_WARPS * int(gridDim.x)) {
        const int row = min(first + batch_slot(), keys.count - 1);
        const float weight = row == first + batch_slot() ? 1 : 0;
        const uint32_t signs = Codes(job.index).at(sequence, keys.first + row, earlier / 32) >> earlier % 32;
        const KeyBatch<Type, 1> batch(keys.rows, size_t(sequence) * keys.pitch, row, keys.dim);
        if (first_bit > 0)
#pragma unroll
            for (int i = 0; i < SPAN; i++) batch.add_to(sums[i], signs >> i & 1 ? -weight : weight);
        if (first_bit < bits)
#pragma unroll 1
            for (int done = 0; done < SPAN; done += 4) {
                // A key's four lanes all get its projections, so each stores one.
                float own = 0;
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    const float projection = batch.dots(directions[done + i][lane_id()]);
                    own = lane_id() % 4 == i ? projection : own;
                }
                store_if(weight > 0, job.projections_of(sequence, done + lane_id() % 4) + row, own);
            }
    }

#pragma unroll
    for (int i = 0; i < SPAN; i++) sums[i].store(warp_sums[warp_id()] + i * keys.dim, keys.dim);
    __syncthreads();
    for (int i = int(threadIdx.x); i < SPAN * keys.dim; i += FIT_THREADS) {
        float total = 0;
        for (const auto &of_warp : warp_sums) total += of_warp[i];
        job.partials[(size_t(sequence) * gridDim.x + blockIdx.x) * SPAN * keys.dim + i] = total;
    }
}

// Finishes the basis up to `first_bit`, and sets up the span from there.
__global__ __launch_bounds__(UPDATE_THREADS) void change_span(SpanFit job, int first_bit, int blocks) {
    __shared__ double sums[SPAN * CHUNK_DIM];
    const int dim = job.keys.dim, bits = job.index.bits;
    const size_t start = size_t(blockIdx.x) * bits * dim;
    float *basis = job.index.basis + start;
    add_partials(job.partials, blocks, SPAN * dim, 0, job.keys.count, sums, nullptr);
    for (int bit = first_bit - SPAN; bit < min(first_bit, bits); bit++)
        solve_row(sums + bit % SPAN * dim, job.agreements_of(blockIdx.x, bit), bit, job.keys.count, dim, basis);
    if (first_bit < bits)
        find_overlaps(basis, first_bit, job.directions + start + first_bit * dim, min(bits - first_bit, SPAN), dim,
                      SPAN, job.overlaps_of(blockIdx.x));
}

__global__ __launch_bounds__(FIT_THREADS) void split_projections(SpanFit job, int bit) {
    __shared__ BitSplit::Shared shared;
    __shared__ float warp_sums[FIT_WARPS][SPAN];
    const int count = job.keys.count, place = bit % SPAN;
    const BitSplit split(shared, job.index, bit, job.overlaps_of(blockIdx.y) + place, SPAN);
    float sums[SPAN] = {};
    for (int first = 32 * (int(blockIdx.x) * FIT_WARPS + warp_id()); first < count;
         first += FIT_THREADS * int(gridDim.x)) {
        const int row = min(first + lane_id(), count - 1), key = job.keys.first + row;
        const bool real = first + lane_id() < count;
        float later[SPAN];
#pragma unroll
        for (int i = 0; i < SPAN; i++) later[i] = real && i > place ? job.projections_of(blockIdx.y, i)[row] : 0;
        const bool negative = job.projections_of(blockIdx.y, place)[row] < split.explained(key);
#pragma unroll
        for (int i = 0; i < SPAN; i++) sums[i] += negative ? -later[i] : later[i];
        split.record(key, real, negative);
    }
#pragma unroll
    for (int i = 0; i < SPAN; i++) {
        const float total = lanes_sum(sums[i]);
        if (lane_id() == 0) warp_sums[warp_id()][i] = total;
    }
    split.store(warp_sums, SPAN, job.partials);
}

// Only the overlaps with the span's later directions come out right, and no others are used again.
__global__ __launch_bounds__(UPDATE_THREADS) void finish_bit(SpanFit job, int bit, int blocks) {
    __shared__ double sums[SPAN];
    double *agreements = job.agreements_of(blockIdx.x, bit);
    add_partials(job.partials, blocks, SPAN, bit, job.keys.count, sums, agreements);
    solve_row(sums, agreements, bit, job.keys.count, SPAN, job.overlaps_of(blockIdx.x));
}

template <DType Type> Status fit_spans(Cuda &cuda, SpanFit job, Error *error) {
    const KeyRange &keys = job.keys;
    const size_t sequences = keys.sequences, bits = job.index.bits;
    LaunchGrid sweeps = {}, splits = {}, updates = {dim3(keys.sequences), UPDATE_THREADS};
    TRY(fit_grid(cuda, sweep_keys<Type>, keys, sweeps, error));
    TRY(fit_grid(cuda, split_projections, keys, splits, error));
    TRY(carve_scratch(cuda, error, [&](Carver &carve) {
        carve(job.projections, sequences * SPAN * keys.count);
        carve(job.overlaps, sequences * bits * SPAN);
        carve(job.agreements, sequences * SPAN * bits);
        carve(job.partials,
              sequences * std::max(size_t(sweeps.blocks.x) * SPAN * keys.dim, splits.blocks.x * (SPAN + bits)));
    }));
    for (int first = 0; first < job.index.bits + SPAN; first += SPAN) {
        TRY(launch(cuda, error, sweeps, sweep_keys<Type>, job, first));
        if (first > 0) TRY(launch(cuda, error, updates, change_span, job, first, int(sweeps.blocks.x)));
        for (int bit = first; bit < std::min(first + SPAN, job.index.bits); bit++) {
            TRY(launch(cuda, error, splits, split_projections, job, bit));
            TRY(launch(cuda, error, updates, finish_bit, job, bit, int(splits.blocks.x)));
        }
    }
    return STATUS_OK;
}

} // namespace

Status fit_by_spans(Cuda &cuda, const KeyRange &keys, const BinaryIndex &index, const float *directions, Error *error) {
    return with_cache_type(keys.type, [&](auto type) {
        return fit_spans<type()>(cuda, {keys, index, directions}, error);
    });
}
