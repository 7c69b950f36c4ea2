// The greedy fit is one kernel. The refined fit lowers the error of the scores, sum_j (k_j - m - h_j P) M (k_j - m -
// h_j P)^T, where M is the second moment of the queries. It fits (K - m) M^1/2 and then alternates least squares for P
// with bit flips for H.
#include "engine/methods/binarypc/fit.h"

#include <math.h>

#include "engine/base/linalg.h"

enum { REFINEMENTS = 4, ROUNDS = 4 };

static const double DAMPING = 0.1; // times the mean eigenvalue, added to M's diagonal
static const double RIDGE = 1e-7;  // for each key: keeps least squares solvable when two bits are the same

// Scaled to a mean eigenvalue of 1 before the damping, which changes no code and keeps fp32 in range.
static void second_moment(const FitOptions *options, size_t sequence, size_t dim, double *moment) {
    double trace = 0;
    for (int i = 0; i < options->query_count; i++) {
        const float *q = options->queries + (sequence * options->query_count + i) * dim;
        trace += dot_floats(q, q, (int)dim);
        for (size_t row = 0; row < dim; row++) {
#pragma omp simd
            for (size_t d = 0; d < dim; d++) moment[row * dim + d] += (double)q[row] * q[d];
        }
    }
    for (size_t i = 0; trace > 0 && i < dim * dim; i++) moment[i] *= (double)dim / trace;
    for (size_t d = 0; d < dim; d++) moment[d * dim + d] += trace > 0 ? DAMPING : 1;
}

// Writes each sequence's M^1/2 into the basis and its M^-1/2 into `inverses`.
static Status find_whitening(const Basis *basis, const FitOptions *options, float *inverses, Error *error) {
    SCOPED_ARENA(arena);
    const size_t dim = (size_t)basis->dim, square = dim * dim;
    double *scratch = ARENA_NEW(&arena, double, 2 * square * basis->sequences);
    TRY(arena_check(&arena, error));
#pragma omp parallel for
    for (int sequence = 0; sequence < basis->sequences; sequence++) {
        double *moment = scratch + 2 * square * sequence, *vectors = moment + square;
        second_moment(options, (size_t)sequence, dim, moment);
        diagonalise(moment, basis->dim, vectors);
        for (size_t e = 0; e < dim; e++) {
            const double root = sqrt(moment[e * dim + e]), *vector = vectors + e * dim;
            for (size_t row = 0; row < dim; row++)
                for (size_t d = 0; d < dim; d++) {
                    basis->whitening[sequence * square + row * dim + d] += (float)(vector[row] * vector[d] * root);
                    inverses[sequence * square + row * dim + d] += (float)(vector[row] * vector[d] / root);
                }
        }
    }
    return STATUS_OK;
}

// rows = (H^T H)^-1 H^T K.
static Status refit_rows(const Coder *coder, const KeyRange *keys, const KeyMoments *moments, float *rows,
                         Error *error) {
    const Basis *basis = &coder->basis;
    const size_t bits = (size_t)basis->bits, size = bits * basis->dim;
    TRY(coder->backend->attention->key_moments(coder->backend, keys, &coder->index, moments, error));
    for (int sequence = 0; sequence < basis->sequences; sequence++) {
        double *gram = moments->code_gram + sequence * bits * bits, *cross = moments->code_cross + sequence * size;
        for (size_t bit = 0; bit < bits; bit++) gram[bit * bits + bit] += RIDGE * keys->count;
        if (!solve_positive(gram, basis->bits, cross, basis->dim))
            return FAIL(error, STATUS_FAILED, "the refined fit's least squares have no solution");
        for (size_t i = 0; i < size; i++) rows[sequence * size + i] = (float)cross[i];
    }
    return coder_set_fitted(coder, rows, error);
}

static Status fit_refined(Coder *coder, const KeyRange *keys, const FitOptions *options, Error *error) {
    SCOPED_ARENA(arena);
    Backend *backend = coder->backend;
    const Basis *basis = &coder->basis;
    const size_t channels = (size_t)basis->sequences * basis->dim;
    const KeyMoments moments = moments_allocate(basis, &arena);
    float *inverses = ARENA_NEW(&arena, float, channels * basis->dim);
    float *rows = ARENA_NEW(&arena, float, channels * basis->bits);
    float *buffer = BACKEND_NEW(backend, &arena, float, channels * keys->count);
    TRY(arena_check(&arena, error));

    TRY(backend->attention->key_moments(backend, keys, NULL, &moments, error));
    for (size_t i = 0; i < channels; i++) basis->center[i] = (float)(moments.key_sums[i] / keys->count);
    TRY(find_whitening(basis, options, inverses, error));
    TRY(coder_set_space(coder, error));
    TRY(backend->attention->transform_keys(backend, keys, coder->index.center, coder->index.whitening, buffer, error));

    const KeyRange whitened = transformed_keys(keys, buffer);
    const BinaryIndex index = coder_whitened(coder);
    TRY(coder_split(coder, &whitened, options, REFINEMENTS, error));
    for (int round = 0; round < ROUNDS; round++) {
        TRY(progress_report(backend->progress, STAGE_INDEX, 1, error));
        TRY(refit_rows(coder, &whitened, &moments, rows, error));
        TRY(backend->attention->binary_encode(backend, &whitened, &index, true, 1, error));
    }
    basis_multiply(basis, rows, inverses, basis->rows);
    TRY(backend->upload(backend, coder->index.scan_basis, basis->rows, channels * basis->bits * sizeof(float), error));
    return backend->finish(backend, error);
}

Status coder_fit(Coder *coder, const KeyRange *keys, const FitOptions *options, Error *error) {
    const Basis *basis = &coder->basis;
    if (basis->refined) return fit_refined(coder, keys, options, error);
    const size_t size = sizeof(float) * basis->sequences * basis->bits * basis->dim;
    TRY(coder_split(coder, keys, options, 0, error));
    TRY(coder->backend->download(coder->backend, basis->rows, coder->index.basis, size, error));
    return coder_adopt(coder, error);
}
