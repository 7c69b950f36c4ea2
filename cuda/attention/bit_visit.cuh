// One step of encoding a key: choosing or flipping one bit. The residual, which is the key less its approximation, is
// never formed. With t_i the residual's product with basis row i and G the basis's Gram matrix, changing sign i by d
// changes the squared error by d (d G_ii - 2 t_i), and every other t_l by -d G_il.
#pragma once

#include "cuda/warp.cuh"

// One visit of a key's bits in order. The first two start with no bit assigned.
enum Visit { CHOOSE, REPLAY, SWEEP };

// Returns the change of a bit's sign, and updates the bit and the error.
DEVICE float visit_bit(Visit visit, float product, float norm, bool &negative, float &error) {
    const float stored = negative ? -1.0F : 1.0F;
    if (visit == CHOOSE) negative = product < 0;
    if (visit == SWEEP) negative ^= fmaf(stored, product, norm) < 0;
    const float change = (negative ? -1.0F : 1.0F) - (visit == SWEEP ? stored : 0);
    error = fmaf(change, fmaf(change, norm, -2 * product), error);
    return change;
}
