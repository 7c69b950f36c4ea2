// Encodes many keys under a given basis. Bits are taken SPAN at a time: tensor cores multiply the keys with those rows
// of the basis, and then one thread visits each key's bits (bit_visit.cuh). A code of one span makes all its sweeps in
// one launch, and a longer one takes a launch for each span and pass.
#include "cuda/attention/bit_visit.cuh"
#include "cuda/attention/codes.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/attention/span_products.cuh"

namespace {

constexpr int WARPS = 4, RESIDENT_BLOCKS = 3;

struct SpanJob {
    KeyRange keys;
    BinaryIndex index;
    int first_bit;
    Visit visit;
    int sweeps; // that follow the visit at once
};

// Adds the keys' products with the span's basis rows, and returns the squared norm of the lane's key.
template <DType Type> DEVICE float add_keys(SpanProducts &products, const SpanJob &job, int sequence, int first) {
    const KeyRange &keys = job.keys;
    const float *basis = job.index.basis + size_t(sequence) * job.index.bits * keys.dim;
    const auto row_of = [&](int i) {
        return size_t(sequence) * keys.pitch + min(first + 8 * i + lane_id() / 4, keys.count - 1);
    };
    const auto basis_row = [&](int row) { return min(job.first_bit + row, job.index.bits - 1); };
    float squares[4] = {};
    const auto add_columns = [&](int column, auto load_key, auto load_basis) {
        float4 left[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            left[i] = load_key(row_of(i), column);
            squares[i] = add_dot(squares[i], left[i], left[i]);
        }
        products.add<Type != DTYPE_F32>(left, [&](int row) { return load_basis(basis_row(row), column); });
    };
    const int own = lane_id() % 4 * 4;
    if (keys.dim % 16 == 0) {
#pragma unroll 2
        for (int start = 0; start < keys.dim; start += 16)
            add_columns(
                start + own,
                [&](size_t row, int column) { return load_aligned_four<Type>(keys.rows, row * keys.dim + column); },
                [&](int row, int column) { return load_aligned_four<DTYPE_F32>(basis, row * keys.dim + column); });
    } else {
        for (int start = 0; start < keys.dim; start += 16)
            add_columns(
                start + own, [&](size_t row, int column) { return load_four<Type>(keys.rows, row, keys.dim, column); },
                [&](int row, int column) { return load_four<DTYPE_F32>(basis, row, keys.dim, column); });
    }
    float norm = 0;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const float of_key = __shfl_sync(ALL_LANES, lanes_sum(squares[i], 1, 4), lane_id() % 8 * 4);
        if (lane_id() / 8 == i) norm = of_key;
    }
    return norm;
}

// Takes off what the bits that are already assigned explain.
DEVICE void subtract_codes(SpanProducts &products, const SpanJob &job, int sequence, int first) {
    const int bits = job.index.bits, assigned = job.visit == SWEEP ? bits : job.first_bit;
    const float *gram = job.index.gram + size_t(sequence) * bits * bits;
    for (int start = 0; start < assigned; start += 16) {
        const int bit = start + lane_id() % 4 * 4;
        float4 left[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int key = job.keys.first + min(first + 8 * i + lane_id() / 4, job.keys.count - 1);
            const uint32_t code = Codes(job.index).at(sequence, key, bit / 32) >> bit % 32;
            left[i] = {code & 1 ? 1.0F : -1.0F, code & 2 ? 1.0F : -1.0F, code & 4 ? 1.0F : -1.0F,
                       code & 8 ? 1.0F : -1.0F};
        }
        products.add<true>(
            left, [&](int row) { return load_four<DTYPE_F32>(gram, min(job.first_bit + row, bits - 1), bits, bit); });
    }
}

// One key's part of a span, in its thread's registers.
struct SpanCode {
    uint32_t words[2];
    int count; // of bits
    float error;

    DEVICE float sign(int bit) const {
        return words[bit / 32] >> bit % 32 & 1 ? -1.0F : 1.0F;
    }

    // Visits the bits in order. Each change reaches only the products of the later bits.
    DEVICE void visit(Visit kind, float (&products)[SPAN], const float (*gram)[SPAN]) {
#pragma unroll
        for (int i = 0; i < SPAN; i++) {
            if (i >= count) break;
            bool negative = words[i / 32] >> i % 32 & 1;
            const float change = visit_bit(kind, products[i], gram[i][i], negative, error);
            words[i / 32] = (words[i / 32] & ~(1U << i % 32)) | uint32_t(negative) << i % 32;
#pragma unroll
            for (int later = i + 1; later < SPAN; later++)
                products[later] = fmaf(-change, gram[i][later], products[later]);
        }
    }

    // Brings the changes of a visit to the other products too. Before a sweep, the bits had been those of `before`.
    DEVICE void settle(Visit kind, const SpanCode &before, float (&products)[SPAN], const float (*gram)[SPAN]) const {
#pragma unroll
        for (int i = 0; i < SPAN; i++) {
            if (i >= count) break;
            const float change = sign(i) - (kind == SWEEP ? before.sign(i) : 0);
#pragma unroll
            for (int earlier = 0; earlier <= i; earlier++)
                products[earlier] = fmaf(-change, gram[i][earlier], products[earlier]);
        }
    }
};

// Without `MaySweep` the job has no sweep, and each bit takes fewer instructions.
template <bool MaySweep>
DEVICE void visit_span(const SpanJob &job, int sequence, int key, float (&products)[SPAN], const float (*gram)[SPAN],
                       float norm) {
    const Codes codes(job.index);
    const int word = job.first_bit / 32, count = min(job.index.bits - job.first_bit, SPAN);
    const float &stored_error = job.index.errors[size_t(sequence) * job.index.capacity + key];
    SpanCode code = {{}, count, job.visit != SWEEP && job.first_bit == 0 ? norm : stored_error};
    if (job.visit != CHOOSE) {
        code.words[0] = codes.at(sequence, key, word);
        if (count > 32) code.words[1] = codes.at(sequence, key, word + 1);
    }
    if (!MaySweep) code.visit(job.visit == CHOOSE ? CHOOSE : REPLAY, products, gram);
#pragma unroll 1
    for (int pass = 0; MaySweep && pass <= job.sweeps; pass++) {
        const Visit kind = pass == 0 ? job.visit : SWEEP;
        const SpanCode before = code;
        // Without a fence, the compiler lifts all of `gram` out of the loop, and spills it.
        __syncwarp(__activemask());
        code.visit(kind, products, gram);
        if (pass < job.sweeps) code.settle(kind, before, products, gram);
    }
    const float error = code.error;
    codes.at(sequence, key, word) = code.words[0];
    if (count > 32) codes.at(sequence, key, word + 1) = code.words[1];
    store_error(job.index, sequence, key, error);
    if (!job.index.error_steps || job.first_bit + count < job.index.bits) return;
    for (int last = (job.index.bits - ERROR_BITS) / 32; last < codes.words; last++)
        codes.at(sequence, key, last) =
            with_error_bits(job.index, sequence, error, last, codes.at(sequence, key, last));
}

template <DType Type, bool MaySweep>
__global__ __launch_bounds__(32 * WARPS, RESIDENT_BLOCKS) void encode_span(SpanJob job) {
    __shared__ __align__(16) float gram[SPAN][SPAN];
    __shared__ float buffers[WARPS][32][33];
    const int sequence = int(blockIdx.y), bits = job.index.bits;
    for (int i = int(threadIdx.x); i < SPAN * SPAN; i += 32 * WARPS) {
        const int row = job.first_bit + i / SPAN, column = job.first_bit + i % SPAN;
        gram[i / SPAN][i % SPAN] =
            max(row, column) < bits ? job.index.gram[(size_t(sequence) * bits + row) * bits + column] : 0;
    }
    __syncthreads();
    for (int first = 32 * (int(blockIdx.x) * WARPS + warp_id()); first < job.keys.count;
         first += 32 * WARPS * int(gridDim.x)) {
        SpanProducts tiles;
        const float norm = add_keys<Type>(tiles, job, sequence, first);
        subtract_codes(tiles, job, sequence, first);
        float products[SPAN];
        tiles.transpose(products, buffers[warp_id()]);
        if (first + lane_id() < job.keys.count)
            visit_span<MaySweep>(job, sequence, job.keys.first + first + lane_id(), products, gram, norm);
    }
}

Status encode_many(Cuda &cuda, const KeyRange &keys, const BinaryIndex &index, Visit first_visit, int sweeps,
                   Error *error) {
    const int blocks = std::min(CEIL_DIV(keys.count, 32 * WARPS), CEIL_DIV(12 * cuda.multiprocessors, keys.sequences));
    const int fused_sweeps = index.bits <= SPAN ? sweeps : 0;
    for (int pass = 0; pass <= sweeps - fused_sweeps; pass++)
        for (int bit = 0; bit < index.bits; bit += SPAN)
            TRY(with_cache_type(keys.type, [&](auto type) {
                const bool sweeps_now = pass > 0 || fused_sweeps > 0;
                return launch(cuda, error, {dim3(blocks, keys.sequences), 32 * WARPS},
                              sweeps_now ? encode_span<type(), true> : encode_span<type(), false>,
                              {keys, index, bit, pass == 0 ? first_visit : SWEEP, fused_sweeps});
            }));
    return STATUS_OK;
}

} // namespace

Status cuda_binary_encode(Backend *backend, const KeyRange *keys, const BinaryIndex *index, bool keep_codes, int sweeps,
                          Error *error) {
    Cuda &cuda = cuda_of(backend);
    const Visit visit = keep_codes ? REPLAY : CHOOSE;
    if (!index->whitening) return encode_many(cuda, *keys, *index, visit, sweeps, error);
    // Whitened keys are fp32, so they pass through a buffer that L2 can hold. A slice fills the card once, and no more.
    const size_t channels = size_t(keys->sequences) * keys->dim;
    const int blocks = std::max(RESIDENT_BLOCKS * cuda.multiprocessors / keys->sequences, 1);
    const int slice_count = std::min(blocks * 32 * WARPS, keys->count);
    float *buffer = nullptr;
    TRY(carve_scratch(cuda, error, [&](Carver &carve) { carve(buffer, channels * slice_count); }));
    for (int start = 0; start < keys->count; start += slice_count) {
        const KeyRange slice = slice_keys(keys, start, slice_count);
        TRY(cuda_transform_keys(backend, &slice, index->center, index->whitening, buffer, error));
        TRY(encode_many(cuda, transformed_keys(&slice, buffer), *index, visit, sweeps, error));
    }
    return STATUS_OK;
}
