// Dense algebra on one matrix for each sequence, in the back end's memory. A fit that is made of these kernels never
// waits for the host. engine/kernels/reference/algebra.c and engine/kernels/host/eliminate.c are their specification.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "engine/base/dtype.h"

// Strides are in elements. An operand repeats along an axis whose stride is 0.
typedef struct {
    void *data;
    DType type; // fp32, fp16 or bf16
    int rows, columns;
    int64_t sequence_stride, row_stride, column_stride;
} Matrix;

// to = addend + scale * left * right, summed in fp32 or better.
typedef struct {
    int sequences;
    Matrix left, right, to;
    Matrix addend; // its data may be NULL, or the same as that of `to`
    float scale;
} Product;

// Gaussian elimination, in double precision, of a symmetric matrix A that has no negative eigenvalue. A row whose pivot
// is zero or negative, as in a singular A, gives a zero row of the result.
typedef struct {
    int sequences;
    Matrix matrix;
    bool normalised; // A is first scaled to a mean diagonal of 1, or replaced by the identity if it is zero
    float ridge;     // and then this is added to the first `ridged` elements of its diagonal
    int ridged;

    // With `right`, `to` receives the X for which A X = right. If its data is NULL, `to` receives Cholesky's factor:
    // the upper triangular U for which U^T U = A.
    Matrix right, to;
} Elimination;

// A contiguous array [sequences, rows, columns].
static inline Matrix matrix_of(void *data, DType type, int rows, int columns) {
    Matrix matrix;
    matrix.data = data;
    matrix.type = type;
    matrix.rows = rows;
    matrix.columns = columns;
    matrix.sequence_stride = (int64_t)rows * columns;
    matrix.row_stride = columns;
    matrix.column_stride = 1;
    return matrix;
}

static inline Matrix matrix_transposed(Matrix matrix) {
    Matrix turned = matrix;
    turned.rows = matrix.columns;
    turned.columns = matrix.rows;
    turned.row_stride = matrix.column_stride;
    turned.column_stride = matrix.row_stride;
    return turned;
}

// The first rows and columns.
static inline Matrix matrix_corner(Matrix matrix, int rows, int columns) {
    matrix.rows = rows;
    matrix.columns = columns;
    return matrix;
}

static inline size_t matrix_place(const Matrix *matrix, int sequence, int row, int column) {
    return (size_t)(sequence * matrix->sequence_stride + row * matrix->row_stride + column * matrix->column_stride);
}
