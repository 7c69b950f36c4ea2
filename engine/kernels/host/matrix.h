// The elements of a Matrix in host memory, and the elimination that both host back ends share.
#pragma once

#include "engine/kernels/backend.h"

static inline float matrix_get(const Matrix *matrix, int sequence, int row, int column) {
    const size_t place = matrix_place(matrix, sequence, row, column);
    if (matrix->type == DTYPE_F32) return ((const float *)matrix->data)[place];
    float value = 0;
    dtype_to_float(matrix->type, matrix->data, place, 1, &value);
    return value;
}

static inline void matrix_set(const Matrix *matrix, int sequence, int row, int column, float value) {
    const size_t place = matrix_place(matrix, sequence, row, column);
    if (matrix->type == DTYPE_F32)
        ((float *)matrix->data)[place] = value;
    else
        dtype_from_float(matrix->type, &value, 1, matrix->data, place);
}

// Writes one element of a product, given the sum of its terms.
static inline void product_finish(const Product *product, int sequence, int row, int column, float sum) {
    const float addend = product->addend.data ? matrix_get(&product->addend, sequence, row, column) : 0;
    matrix_set(&product->to, sequence, row, column, addend + product->scale * sum);
}

Status host_eliminate(Backend *backend, const Elimination *job, Error *error);
