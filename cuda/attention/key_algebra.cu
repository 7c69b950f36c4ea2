// Matrix products over keys, codes and bases: what the refined fit and the residual curves are made of.
#include "cuda/attention/codes.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/attention/span_products.cuh"
#include "cuda/tile_product.cuh"

namespace {

// Keys whose terms are added in fp32 before the sum moves to fp64.
constexpr int SLICE_KEYS = 512;

constexpr int TRANSFORM_WARPS = 4;

// Columns past the end repeat the last, and their results are dropped.
DEVICE float key_element(const KeyRange &keys, int sequence, int row, int column) {
    const size_t place =
        (size_t(sequence) * keys.pitch + min(row, keys.count - 1)) * keys.dim + min(column, keys.dim - 1);
    return load_element(keys.type, keys.rows, place);
}

// A warp takes 32 keys and SPAN rows of the matrix. `Aligned` says that the dimension is a multiple of 16.
template <DType Type, bool Aligned>
__global__ __launch_bounds__(32 * TRANSFORM_WARPS, 3) void transform(KeyRange keys, const float *center,
                                                                     const float *matrix, float *to) {
    const size_t sequence = blockIdx.z;
    const int dim = keys.dim, first_row = int(blockIdx.y) * SPAN;
    const int first_key = 32 * (int(blockIdx.x) * TRANSFORM_WARPS + warp_id());
    if (first_key >= keys.count) return;
    const auto load = [&](auto type, const void *rows, size_t row, int column) {
        return Aligned ? load_aligned_four<type()>(rows, row * dim + column)
                       : load_four<type()>(rows, row, dim, column);
    };
    SpanProducts products;
#pragma unroll 2
    for (int start = 0; start < dim; start += 16) {
        const int column = start + lane_id() % 4 * 4;
        const float4 mean = load(TypeTag<DTYPE_F32>(), center, sequence, column);
        float4 left[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const size_t row = sequence * keys.pitch + min(first_key + 8 * i + lane_id() / 4, keys.count - 1);
            left[i] = add_scaled(load(TypeTag<Type>(), keys.rows, row, column), -1, mean);
        }
        products.add<false>(left, [&](int row) {
            return load(TypeTag<DTYPE_F32>(), matrix, sequence * dim + min(first_row + row, dim - 1), column);
        });
    }
    products.for_each_pair([&](int key, int row, float2 pair) {
        if (first_key + key >= keys.count || first_row + row >= dim) return;
        float *place = to + (sequence * keys.count + first_key + key) * dim + first_row + row;
        if (Aligned) {
            *reinterpret_cast<float2 *>(place) = pair;
        } else {
            place[0] = pair.x;
            if (first_row + row + 1 < dim) place[1] = pair.y;
        }
    });
}

__global__ __launch_bounds__(PRODUCT_THREADS) void basis_gram(BinaryIndex index) {
    const int first_row = int(blockIdx.x) * PRODUCT_TILE, first_column = int(blockIdx.y) * PRODUCT_TILE,
              bits = index.bits;
    const size_t start = size_t(blockIdx.z) * bits;
    const auto from = [&](int first) {
        return [=](int row, int term) { return index.basis[(start + min(first + row, bits - 1)) * index.dim + term]; };
    };
    TileProduct product;
    product.add<ALONG_TERMS, ALONG_TERMS>(0, index.dim, from(first_row), from(first_column));
    product.for_each([&](int row, int column, float sum) {
        if (first_row + row < bits && first_column + column < bits)
            index.gram[(start + first_row + row) * bits + first_column + column] = sum;
    });
}

__global__ void sum_keys(KeyRange keys, KeyMoments moments) {
    const int sequence = int(blockIdx.y), first = int(blockIdx.x) * SLICE_KEYS,
              end = min(first + SLICE_KEYS, keys.count);
    double squares = 0;
    for (int column = int(threadIdx.x); column < keys.dim; column += int(blockDim.x)) {
        double sum = 0;
#pragma unroll 8
        for (int row = first; row < end; row++) {
            const double element = key_element(keys, sequence, row, column);
            sum += element;
            squares += element * element;
        }
        atomicAdd(&moments.key_sums[size_t(sequence) * keys.dim + column], sum);
    }
    squares = lanes_sum(squares);
    if (lane_id() == 0) atomicAdd(&moments.squares[sequence], squares);
}

// H^T K, or H^T H if `OfCodes`.
template <bool OfCodes>
__global__ __launch_bounds__(PRODUCT_THREADS) void sum_products(KeyRange keys, BinaryIndex index, double *sums) {
    const int sequence = int(blockIdx.z), bits = index.bits, width = OfCodes ? bits : keys.dim,
              across = CEIL_DIV(width, PRODUCT_TILE);
    const int first_bit = int(blockIdx.y) / across * PRODUCT_TILE,
              first_column = int(blockIdx.y) % across * PRODUCT_TILE;
    const auto sign = [&](int bit, int row) {
        return Codes(index).sign(sequence, keys.first + row, min(bit, bits - 1));
    };
    const int first = int(blockIdx.x) * SLICE_KEYS;
    TileProduct product;
    product.add<ACROSS_TERMS, ACROSS_TERMS>(
        first, min(first + SLICE_KEYS, keys.count), [&](int bit, int row) { return sign(first_bit + bit, row); },
        [&](int column, int row) {
            return OfCodes ? sign(first_column + column, row) : key_element(keys, sequence, row, first_column + column);
        });
    product.for_each([&](int bit, int column, float sum) {
        if (first_bit + bit < bits && first_column + column < width)
            atomicAdd(&sums[(size_t(sequence) * bits + first_bit + bit) * width + first_column + column], double(sum));
    });
}

} // namespace

Status compute_gram(Cuda &cuda, const BinaryIndex &index, Error *error) {
    const int tiles = CEIL_DIV(index.bits, PRODUCT_TILE);
    return launch(cuda, error, {dim3(tiles, tiles, index.sequences), PRODUCT_THREADS}, basis_gram, index);
}

Status cuda_transform_keys(Backend *backend, const KeyRange *keys, const float *center, const float *matrix, float *to,
                           Error *error) {
    const dim3 blocks(CEIL_DIV(keys->count, 32 * TRANSFORM_WARPS), CEIL_DIV(keys->dim, SPAN), keys->sequences);
    return with_cache_type(keys->type, [&](auto type) {
        const auto kernel = keys->dim % 16 == 0 ? transform<type(), true> : transform<type(), false>;
        return launch(cuda_of(backend), error, {blocks, 32 * TRANSFORM_WARPS}, kernel, *keys, center, matrix, to);
    });
}

Status cuda_key_moments(Backend *backend, const KeyRange *keys, const BinaryIndex *index, const KeyMoments *moments,
                        Error *error) {
    Cuda &cuda = cuda_of(backend);
    const size_t sequences = keys->sequences, bits = index ? index->bits : 0;
    KeyMoments sums = {};
    const struct {
        double *&device, *host;
        size_t count;
    } arrays[] = {{sums.key_sums, moments->key_sums, sequences * keys->dim},
                  {sums.squares, moments->squares, sequences},
                  {sums.code_gram, moments->code_gram, sequences * bits * bits},
                  {sums.code_cross, moments->code_cross, sequences * bits * keys->dim}};
    TRY(carve_scratch(cuda, error, [&](Carver &carve) {
        for (const auto &array : arrays) carve(array.device, array.count);
    }));
    for (const auto &array : arrays)
        CUDA_TRY(cudaMemsetAsync(array.device, 0, array.count * sizeof(double), cuda.stream));

    const int slices = CEIL_DIV(keys->count, SLICE_KEYS);
    TRY(launch(cuda, error, {dim3(slices, keys->sequences), 128}, sum_keys, *keys, sums));
    if (index) {
        const int down = CEIL_DIV(index->bits, PRODUCT_TILE), across = CEIL_DIV(keys->dim, PRODUCT_TILE);
        TRY(launch(cuda, error, {dim3(slices, down * down, keys->sequences), PRODUCT_THREADS}, sum_products<true>,
                   *keys, *index, sums.code_gram));
        TRY(launch(cuda, error, {dim3(slices, down * across, keys->sequences), PRODUCT_THREADS}, sum_products<false>,
                   *keys, *index, sums.code_cross));
    }
    for (const auto &array : arrays)
        if (array.count > 0) TRY(cuda_download(backend, array.host, array.device, array.count * sizeof(double), error));
    return STATUS_OK;
}
