// With the first b bits, |K - H P|^2 = |K|^2 - 2 sum_i P_i . (H^T K)_i + sum_ij (H^T H)_ij P_i . P_j, over i, j < b.
// So one pass for the moments gives the whole curve.
#include "engine/methods/binarypc/residual.h"

#include <math.h>
#include <string.h>

#include "engine/base/linalg.h"
#include "engine/base/numbers.h"

enum { SLICE_KEYS = 1 << 16 };

static void add_squared_errors(const Basis *basis, const KeyMoments *moments, double *curve) {
    const size_t bits = (size_t)basis->bits, dim = (size_t)basis->dim;
    for (size_t sequence = 0; sequence < (size_t)basis->sequences; sequence++) {
        const float *rows = basis->rows + sequence * bits * dim;
        double squares = moments->squares[sequence];
        curve[0] += squares;
        for (size_t i = 0; i < bits; i++) {
            const size_t row = sequence * bits + i;
            for (size_t d = 0; d < dim; d++) squares -= 2 * moments->code_cross[row * dim + d] * rows[i * dim + d];
            for (size_t j = 0; j <= i; j++)
                squares += (j < i ? 2 : 1) * moments->code_gram[row * bits + j] *
                           dot_floats(rows + i * dim, rows + j * dim, basis->dim);
            curve[i + 1] += squares;
        }
    }
}

static Status add_centered_errors(const Coder *coder, const KeyRange *keys, const KeyMoments *moments, double *curve,
                                  Error *error) {
    SCOPED_ARENA(arena);
    Backend *backend = coder->backend;
    const size_t dim = (size_t)keys->dim, channels = keys->sequences * dim;
    float *host = ARENA_NEW(&arena, float, (channels * dim));
    float *identity = BACKEND_NEW(backend, &arena, float, (channels * dim));
    float *buffer = BACKEND_NEW(backend, &arena, float, (channels * MIN(keys->count, SLICE_KEYS)));
    TRY(arena_check(&arena, error));
    for (size_t i = 0; i < channels; i++) host[i * dim + i % dim] = 1;
    TRY(backend->upload(backend, identity, host, channels * dim * sizeof *host, error));
    for (int start = 0; start < keys->count; start += SLICE_KEYS) {
        const KeyRange slice = slice_keys(keys, start, SLICE_KEYS), centered = transformed_keys(&slice, buffer);
        TRY(backend->attention->transform_keys(backend, &slice, coder->index.center, identity, buffer, error));
        TRY(backend->attention->key_moments(backend, &centered, &coder->index, moments, error));
        add_squared_errors(&coder->basis, moments, curve);
    }
    return STATUS_OK;
}

Status coder_residuals(const Coder *coder, const KeyRange *keys, double *curve, Error *error) {
    SCOPED_ARENA(arena);
    const Basis *basis = &coder->basis;
    const KeyMoments moments = moments_allocate(basis, &arena);
    TRY(arena_check(&arena, error));
    memset(curve, 0, (basis->bits + 1) * sizeof *curve);
    TRY(coder->backend->attention->key_moments(coder->backend, keys, basis->refined ? NULL : &coder->index, &moments,
                                               error));
    double squares = 0;
    for (int sequence = 0; sequence < basis->sequences; sequence++) squares += moments.squares[sequence];
    if (basis->refined)
        TRY(add_centered_errors(coder, keys, &moments, curve, error));
    else
        add_squared_errors(basis, &moments, curve);
    for (int bit = 0; bit <= basis->bits; bit++) curve[bit] = squares > 0 ? sqrt(fmax(curve[bit], 0) / squares) : NAN;
    return STATUS_OK;
}
