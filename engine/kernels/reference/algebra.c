// The reference for the matrix product of engine/kernels/algebra.h, which it sums one term at a time in double
// precision, and for writing codes out as a matrix of +1 and -1.
#include "engine/kernels/host/matrix.h"
#include "engine/kernels/reference/kernels.h"

Status reference_multiply(Backend *backend, const Product *product, Error *error) {
    (void)backend, (void)error;
    for (int sequence = 0; sequence < product->sequences; sequence++)
        for (int row = 0; row < product->to.rows; row++)
            for (int column = 0; column < product->to.columns; column++) {
                double sum = 0;
                for (int term = 0; term < product->left.columns; term++)
                    sum += (double)matrix_get(&product->left, sequence, row, term) *
                           matrix_get(&product->right, sequence, term, column);
                product_finish(product, sequence, row, column, (float)sum);
            }
    return STATUS_OK;
}

Status reference_code_signs(Backend *backend, const BinaryIndex *index, const Matrix *to, Error *error) {
    (void)backend, (void)error;
    for (int sequence = 0; sequence < index->sequences; sequence++)
        for (int key = 0; key < to->rows; key++)
            for (int bit = 0; bit < to->columns; bit++)
                matrix_set(to, sequence, key, bit, (float)reference_sign(index, sequence, key, bit));
    return STATUS_OK;
}
