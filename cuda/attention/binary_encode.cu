// Encodes many keys: a launch visits SPAN bits, with products from tensor cores and then a thread to each key.
#include "cuda/attention/bit_visit.cuh"
#include "cuda/attention/codes.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/attention/span_products.cuh"

namespace {

constexpr int WARPS = 4;

struct SpanJob {
    KeyRange keys;
    BinaryIndex index;
    int first_bit;
    Visit visit;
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

DEVICE void visit_span(const SpanJob &job, int sequence, int key, float (&products)[SPAN], const float (*gram)[SPAN],
                       float norm) {
    const Codes codes(job.index);
    const int word = job.first_bit / 32, count = min(job.index.bits - job.first_bit, SPAN);
    const float &stored_error = job.index.errors[size_t(sequence) * job.index.capacity + key];
    float error = job.visit != SWEEP && job.first_bit == 0 ? norm : stored_error;
    uint32_t code[2] = {};
    if (job.visit != CHOOSE)
        code[0] = codes.at(sequence, key, word), code[1] = count > 32 ? codes.at(sequence, key, word + 1) : 0;
#pragma unroll
    for (int i = 0; i < SPAN; i++) {
        if (i >= count) break;
        bool negative = code[i / 32] >> i % 32 & 1;
        const float change = visit_bit(job.visit, products[i], gram[i][i], negative, error);
        code[i / 32] = (code[i / 32] & ~(1U << i % 32)) | uint32_t(negative) << i % 32;
#pragma unroll
        for (int later = i + 1; later < SPAN; later++) products[later] = fmaf(-change, gram[i][later], products[later]);
    }
    codes.at(sequence, key, word) = code[0];
    if (count > 32) codes.at(sequence, key, word + 1) = code[1];
    store_error(job.index, sequence, key, error);
    if (!job.index.error_steps || job.first_bit + count < job.index.bits) return;
    for (int last = (job.index.bits - ERROR_BITS) / 32; last < codes.words; last++)
        codes.at(sequence, key, last) =
            with_error_bits(job.index, sequence, error, last, codes.at(sequence, key, last));
}

template <DType Type> __global__ __launch_bounds__(32 * WARPS, 3) void encode_span(SpanJob job) {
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
            visit_span(job, sequence, job.keys.first + first + lane_id(), products, gram, norm);
    }
}

Status encode_many(Cuda &cuda, const KeyRange &keys, const BinaryIndex &index, Visit first_visit, int sweeps,
                   Error *error) {
    const int blocks = std::min(CEIL_DIV(keys.count, 32 * WARPS), CEIL_DIV(12 * cuda.multiprocessors, keys.sequences));
    for (int pass = 0; pass <= sweeps; pass++)
        for (int bit = 0; bit < index.bits; bit += SPAN)
            TRY(with_cache_type(keys.type, [&](auto type) {
                return launch(cuda, error, {dim3(blocks, keys.sequences), 32 * WARPS}, encode_span<type()>,
                              {keys, index, bit, pass == 0 ? first_visit : SWEEP});
            }));
    return STATUS_OK;
}

} // namespace

Status cuda_binary_encode(Backend *backend, const KeyRange *keys, const BinaryIndex *index, bool keep_codes, int sweeps,
                          Error *error) {
    Cuda &cuda = cuda_of(backend);
    const Visit visit = keep_codes ? REPLAY : CHOOSE;
    if (!index->whitening) return encode_many(cuda, *keys, *index, visit, sweeps, error);
    // Whitened keys are fp32, so they pass through a buffer that L2 can hold.
    constexpr size_t BUFFER_FLOATS = 8 << 20;
    const size_t channels = size_t(keys->sequences) * keys->dim;
    const int slice_count = int(std::min<size_t>(std::max<size_t>(BUFFER_FLOATS / channels, 256), keys->count));
    float *buffer = nullptr;
    TRY(carve_scratch(cuda, error, [&](Carver &carve) { carve(buffer, channels * slice_count); }));
    for (int start = 0; start < keys->count; start += slice_count) {
        const KeyRange slice = slice_keys(keys, start, slice_count);
        TRY(cuda_transform_keys(backend, &slice, index->center, index->whitening, buffer, error));
        TRY(encode_many(cuda, transformed_keys(&slice, buffer), *index, visit, sweeps, error));
    }
    return STATUS_OK;
}
