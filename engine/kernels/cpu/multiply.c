// The matrix product of engine/kernels/algebra.h on the CPU. Each task computes one block of the result. It copies the
// operands into fp32 tiles, a few terms at a time, so that one inner loop serves all types and strides.
#include "engine/kernels/cpu/kernels.h"
#include "engine/kernels/host/matrix.h"

enum { BLOCK_ROWS = 96, BLOCK_COLUMNS = 128, BLOCK_TERMS = 64 };

typedef struct {
    int first_row, first_column;
    int rows, columns;
} Block;

static void read_tile(const Primitives *math, const Matrix *matrix, int sequence, Block block, float *tile) {
    for (int i = 0; i < block.rows; i++, tile += block.columns) {
        const size_t place = matrix_place(matrix, sequence, block.first_row + i, block.first_column);
        if (matrix->type == DTYPE_F32 && matrix->column_stride != 1)
            for (int j = 0; j < block.columns; j++)
                tile[j] = ((float *)matrix->data)[place + j * matrix->column_stride];
        else if (matrix->column_stride == 1)
            math->widen(matrix->type, matrix->data, place, (size_t)block.columns, tile);
        else
            for (int j = 0; j < block.columns; j++)
                tile[j] = matrix_get(matrix, sequence, block.first_row + i, block.first_column + j);
    }
}

static void write_block(const Primitives *math, const Product *product, int sequence, Block block, const float *sums) {
    const Matrix *to = &product->to;
    for (int i = 0; i < block.rows; i++, sums += block.columns) {
        _Alignas(64) float values[BLOCK_COLUMNS] = {0};
        const Block row = {block.first_row + i, block.first_column, .rows = 1, .columns = block.columns};
        if (product->addend.data) read_tile(math, &product->addend, sequence, row, values);
#pragma omp simd
        for (int j = 0; j < block.columns; j++) values[j] += product->scale * sums[j];
        if (to->type == DTYPE_F32 && to->column_stride == 1)
            memcpy((float *)to->data + matrix_place(to, sequence, row.first_row, row.first_column), values,
                   block.columns * sizeof *values);
        else
            for (int j = 0; j < block.columns; j++)
                matrix_set(to, sequence, row.first_row, row.first_column + j, values[j]);
    }
}

static void multiply_block(const Primitives *math, const Product *product, int sequence, Block block) {
    _Alignas(64) float left[BLOCK_ROWS * BLOCK_TERMS], right[BLOCK_TERMS * BLOCK_COLUMNS];
    _Alignas(64) float sums[BLOCK_ROWS * BLOCK_COLUMNS];
    memset(sums, 0, sizeof(float) * block.rows * block.columns);
    for (int first = 0; first < product->left.columns; first += BLOCK_TERMS) {
        const int terms = MIN(BLOCK_TERMS, product->left.columns - first);
        read_tile(math, &product->left, sequence, (Block){block.first_row, first, block.rows, terms}, left);
        read_tile(math, &product->right, sequence, (Block){first, block.first_column, terms, block.columns}, right);
        math->accumulate(left, terms, right, terms, block.columns, sums, block.rows);
    }
    write_block(math, product, sequence, block, sums);
}

Status cpu_multiply(Backend *backend, const Product *product, Error *error) {
    (void)error;
    const int down = CEIL_DIV(product->to.rows, BLOCK_ROWS), across = CEIL_DIV(product->to.columns, BLOCK_COLUMNS);
    const int tasks = product->sequences * down * across;
#pragma omp parallel for schedule(dynamic) if (tasks > 1)
    for (int task = 0; task < tasks; task++) {
        Block block = {.first_row = task / across % down * BLOCK_ROWS, .first_column = task % across * BLOCK_COLUMNS};
        block.rows = MIN(BLOCK_ROWS, product->to.rows - block.first_row);
        block.columns = MIN(BLOCK_COLUMNS, product->to.columns - block.first_column);
        multiply_block(host_of(backend)->math, product, task / (down * across), block);
    }
    return STATUS_OK;
}
