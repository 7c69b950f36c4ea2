// The kernels of engine/kernels/algebra.h, from which binarypc-tail's fit is made.
//
// A product goes in tiles of 64 x 64. A sum over thousands of keys has few tiles, so its terms are split among blocks,
// and a second kernel adds their parts in a fixed order. An elimination takes one block for each sequence, which holds
// its table of doubles in shared memory if that fits.
#include "cuda/attention/codes.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/elements.cuh"
#include "cuda/tile_product.cuh"

namespace {

constexpr int SPLIT_TERMS = 128, MOST_SPLITS = 32, ELEMENT_THREADS = 256, ELIMINATING_WARPS = 32;

// Scratch memory waits for the device whenever it grows, so the first product of a fit takes enough for all of it.
constexpr size_t LEAST_SCRATCH_FLOATS = 7 << 20;

DEVICE size_t place_of(const Matrix &matrix, int sequence, int row, int column) {
    return size_t(sequence * matrix.sequence_stride + row * matrix.row_stride + column * matrix.column_stride);
}

// Rows and columns past the end repeat the last. Without a branch on the type, many loads can be in flight at once.
template <bool IsFloat = false> DEVICE float element_of(const Matrix &matrix, int sequence, int row, int column) {
    const size_t place = place_of(matrix, sequence, min(row, matrix.rows - 1), min(column, matrix.columns - 1));
    return load_element(IsFloat ? DTYPE_F32 : matrix.type, matrix.data, place);
}

DEVICE void set_element(const Matrix &matrix, int sequence, int row, int column, float value) {
    store_element(matrix.type, matrix.data, place_of(matrix, sequence, row, column), value);
}

DEVICE void finish_element(const Product &product, int sequence, int row, int column, float sum) {
    const float addend = product.addend.data ? element_of(product.addend, sequence, row, column) : 0;
    set_element(product.to, sequence, row, column, fmaf(product.scale, sum, addend));
}

// Block (tile, split, sequence). `parts` is [sequences, splits, rows, columns], or NULL if there is one split.
template <Adjacent LeftOrder, Adjacent RightOrder, bool AreFloats>
__global__ __launch_bounds__(PRODUCT_THREADS) void multiply_tile(const __grid_constant__ Product product,
                                                                 float *parts) {
    const int sequence = int(blockIdx.z), rows = product.to.rows, columns = product.to.columns;
    const int across = CEIL_DIV(columns, PRODUCT_TILE), share = CEIL_DIV(product.left.columns, int(gridDim.y));
    const int first_row = int(blockIdx.x) / across * PRODUCT_TILE;
    const int first_column = int(blockIdx.x) % across * PRODUCT_TILE;
    const int first_term = int(blockIdx.y) * share;
    TileProduct tile;
    tile.add<LeftOrder, RightOrder>(
        first_term, min(first_term + share, product.left.columns),
        [&](int row, int term) { return element_of<AreFloats>(product.left, sequence, first_row + row, term); },
        [&](int column, int term) {
            return element_of<AreFloats>(product.right, sequence, term, first_column + column);
        });
    tile.for_each([&](int own_row, int own_column, float sum) {
        const int row = first_row + own_row, column = first_column + own_column;
        if (row >= rows || column >= columns) return;
        if (parts)
            parts[((size_t(sequence) * gridDim.y + blockIdx.y) * rows + row) * columns + column] = sum;
        else
            finish_element(product, sequence, row, column, sum);
    });
}

template <bool AreFloats> auto choose_kernel(const Product &product) {
    const bool right_along = product.right.row_stride == 1;
    if (product.left.column_stride == 1)
        return right_along ? multiply_tile<ALONG_TERMS, ALONG_TERMS, AreFloats>
                           : multiply_tile<ALONG_TERMS, ACROSS_TERMS, AreFloats>;
    return right_along ? multiply_tile<ACROSS_TERMS, ALONG_TERMS, AreFloats>
                       : multiply_tile<ACROSS_TERMS, ACROSS_TERMS, AreFloats>;
}

__global__ void add_splits(const __grid_constant__ Product product, const float *parts, int splits) {
    const int sequence = int(blockIdx.y), columns = product.to.columns, size = product.to.rows * columns;
    const int element = int(blockIdx.x) * ELEMENT_THREADS + int(threadIdx.x);
    if (element >= size) return;
    float sum = 0;
#pragma unroll 8
    for (int split = 0; split < splits; split++) sum += parts[(size_t(sequence) * splits + split) * size + element];
    finish_element(product, sequence, element / columns, element % columns, sum);
}

__global__ void write_signs(BinaryIndex index, Matrix to) {
    const int sequence = int(blockIdx.y), key = int(blockIdx.x) * ELEMENT_THREADS / 32 + warp_id();
    if (key >= to.rows) return;
    for (int bit = lane_id(); bit < to.columns; bit += 32)
        set_element(to, sequence, key, bit, Codes(index).sign(sequence, key, bit));
}

// One sequence's A with the right-hand side beside it. A warp takes every 32nd row.
class EliminationTable {
    const Elimination &job;
    double *table;
    int size, width;

    // A lane loads several columns before it stores any, since the compiler cannot know that the rows are apart.
    DEVICE void subtract_row(double *row, double factor, const double *from, int first) const {
        constexpr int BATCH = 4;
        for (int start = first + lane_id(); start < width; start += 32 * BATCH) {
            double results[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                const int column = start + 32 * i;
                results[i] = column < width ? row[column] - factor * from[column] : 0;
            }
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                if (start + 32 * i < width) row[start + 32 * i] = results[i];
        }
    }

  public:
    __host__ __device__ static int width_for(const Elimination &job) {
        return job.matrix.rows + (job.right.data ? job.right.columns : 0);
    }

    DEVICE EliminationTable(const Elimination &given, double *memory)
        : job(given), table(memory), size(given.matrix.rows), width(width_for(given)) {}

    DEVICE void fill(int sequence) const {
        double trace = 0;
        for (int i = lane_id(); i < size; i += 32) trace += element_of(job.matrix, sequence, i, i);
        trace = lanes_sum(trace);
        const double scale = job.normalised && trace > 0 ? size / trace : 1;
        for (int i = warp_id(); i < size; i += ELIMINATING_WARPS)
            for (int j = lane_id(); j < width; j += 32) {
                double value = j < size ? scale * element_of(job.matrix, sequence, i, j)
                                        : element_of(job.right, sequence, i, j - size);
                if (i == j && job.normalised && trace == 0) value = 1;
                if (i == j && i < job.ridged) value += job.ridge;
                table[i * width + j] = value;
            }
        __syncthreads();
    }

    // Clears each pivot's column below it, and for a solution also above it. The column itself is left as it is.
    DEVICE void clear_columns() const {
        for (int pivot = 0; pivot < size; pivot++) {
            const double *from = table + pivot * width;
            const double inverse = from[pivot] <= 0 ? 0 : 1 / from[pivot];
            for (int i = (width > size ? 0 : pivot + 1) + warp_id(); i < size; i += ELIMINATING_WARPS) {
                if (i == pivot) continue;
                double *row = table + i * width;
                subtract_row(row, row[pivot] * inverse, from, pivot + 1);
            }
            __syncthreads();
        }
    }

    DEVICE void write_result(int sequence) const {
        for (int i = warp_id(); i < size; i += ELIMINATING_WARPS) {
            const double *row = table + i * width, pivot = row[i];
            const double scale = pivot <= 0 ? 0 : 1 / (job.right.data ? pivot : sqrt(pivot));
            for (int j = lane_id(); j < job.to.columns; j += 32) {
                const double value = job.right.data ? row[size + j] : j >= i ? row[j] : 0;
                set_element(job.to, sequence, i, j, float(scale * value));
            }
        }
    }
};

// `tables` is NULL if they lie in shared memory.
__global__ __launch_bounds__(32 * ELIMINATING_WARPS) void eliminate(const __grid_constant__ Elimination job,
                                                                    double *tables) {
    extern __shared__ double shared_table[];
    const int sequence = int(blockIdx.x);
    const size_t doubles = size_t(job.matrix.rows) * EliminationTable::width_for(job);
    const EliminationTable table(job, tables ? tables + sequence * doubles : shared_table);
    table.fill(sequence);
    table.clear_columns();
    table.write_result(sequence);
}

} // namespace

Status cuda_multiply(Backend *backend, const Product *product, Error *error) {
    Cuda &cuda = cuda_of(backend);
    const int rows = product->to.rows, columns = product->to.columns, terms = product->left.columns;
    const int splits = terms > std::max(rows, 2 * SPLIT_TERMS) ? std::min(terms / SPLIT_TERMS, MOST_SPLITS) : 1;
    float *parts = nullptr;
    const size_t floats = std::max(size_t(product->sequences) * splits * rows * columns, LEAST_SCRATCH_FLOATS);
    if (splits > 1) TRY(carve_scratch(cuda, error, [&](Carver &carve) { carve(parts, floats); }));
    const bool are_floats = product->left.type == DTYPE_F32 && product->right.type == DTYPE_F32;
    const auto kernel = are_floats ? choose_kernel<true>(*product) : choose_kernel<false>(*product);
    const dim3 blocks(CEIL_DIV(rows, PRODUCT_TILE) * CEIL_DIV(columns, PRODUCT_TILE), splits, product->sequences);
    TRY(launch(cuda, error, {blocks, PRODUCT_THREADS}, kernel, *product, parts));
    if (splits == 1) return STATUS_OK;
    const dim3 elements(CEIL_DIV(rows * columns, ELEMENT_THREADS), product->sequences);
    return launch(cuda, error, {elements, ELEMENT_THREADS}, add_splits, *product, parts, splits);
}

Status cuda_code_signs(Backend *backend, const BinaryIndex *index, const Matrix *to, Error *error) {
    const dim3 blocks(CEIL_DIV(to->rows, ELEMENT_THREADS / 32), index->sequences);
    return launch(cuda_of(backend), error, {blocks, ELEMENT_THREADS}, write_signs, *index, *to);
}

Status cuda_eliminate(Backend *backend, const Elimination *job, Error *error) {
    Cuda &cuda = cuda_of(backend);
    const size_t doubles = size_t(job->matrix.rows) * EliminationTable::width_for(*job);
    LaunchGrid grid = {dim3(job->sequences), 32 * ELIMINATING_WARPS};
    double *tables = nullptr;
    if (doubles * sizeof(double) <= size_t(cuda.shared_limit))
        grid.shared_bytes = doubles * sizeof(double);
    else
        TRY(carve_scratch(cuda, error, [&](Carver &carve) { carve(tables, job->sequences * doubles); }));
    return launch(cuda, error, grid, eliminate, *job, tables);
}
