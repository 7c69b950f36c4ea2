// Solves a symmetric system, or finds its Cholesky factor, by Gaussian elimination (see Elimination in algebra.h). Each
// sequence's matrix is copied into a table of doubles, with the right-hand side beside it, and eliminated there.
#include <math.h>

#include "engine/kernels/host/matrix.h"

static void fill_table(const Elimination *job, int sequence, size_t width, double *table) {
    const int size = job->matrix.rows;
    double trace = 0;
    for (int i = 0; i < size; i++) trace += matrix_get(&job->matrix, sequence, i, i);
    const double scale = job->normalised && trace > 0 ? size / trace : 1;
    for (int i = 0; i < size; i++) {
        double *row = table + i * width;
        for (int j = 0; j < size; j++) row[j] = scale * matrix_get(&job->matrix, sequence, i, j);
        for (int j = size; j < (int)width; j++) row[j] = matrix_get(&job->right, sequence, i, j - size);
        if (job->normalised && trace == 0) row[i] = 1;
        if (i < job->ridged) row[i] += job->ridge;
    }
}

// Clears each pivot's column below it, and for a solution also above it.
static void clear_columns(size_t size, size_t width, double *table) {
    for (size_t pivot = 0; pivot < size; pivot++) {
        const double *from = table + pivot * width;
        if (from[pivot] <= 0) continue;
        for (size_t i = width > size ? 0 : pivot + 1; i < size; i++) {
            if (i == pivot) continue;
            double *row = table + i * width;
            const double factor = row[pivot] / from[pivot];
#pragma omp simd
            for (size_t j = pivot + 1; j < width; j++) row[j] -= factor * from[j];
        }
    }
}

static void write_result(const Elimination *job, int sequence, size_t width, const double *table) {
    const int size = job->matrix.rows;
    for (int i = 0; i < size; i++) {
        const double *row = table + i * width, pivot = row[i];
        const double scale = pivot <= 0 ? 0 : 1 / (job->right.data ? pivot : sqrt(pivot));
        for (int j = 0; j < job->to.columns; j++) {
            const double value = job->right.data ? row[size + j] : j >= i ? row[j] : 0;
            matrix_set(&job->to, sequence, i, j, (float)(scale * value));
        }
    }
}

Status host_eliminate(Backend *backend, const Elimination *job, Error *error) {
    (void)backend;
    SCOPED_ARENA(arena);
    const size_t size = (size_t)job->matrix.rows, width = size + (job->right.data ? job->right.columns : 0);
    double *tables = ARENA_NEW(&arena, double, (job->sequences * size * width));
    TRY(arena_check(&arena, error));
#pragma omp parallel for if (job->sequences > 1)
    for (int sequence = 0; sequence < job->sequences; sequence++) {
        double *table = tables + sequence * size * width;
        fill_table(job, sequence, width, table);
        clear_columns(size, width, table);
        write_result(job, sequence, width, table);
    }
    return STATUS_OK;
}
