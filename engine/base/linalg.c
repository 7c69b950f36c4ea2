#include "engine/base/linalg.h"

#include <math.h>
#include <stddef.h>

// Eight running sums, so that the additions need not wait for each other.
double dot_floats(const float *a, const float *b, int count) {
    double sums[8] = {0}, sum = 0;
    int i = 0;
    for (; i + 8 <= count; i += 8) {
#pragma GCC unroll 8
        for (int lane = 0; lane < 8; lane++) sums[lane] += (double)a[i + lane] * b[i + lane];
    }
    for (; i < count; i++) sum += (double)a[i] * b[i];
    return sum + ((sums[0] + sums[2]) + (sums[4] + sums[6])) + ((sums[1] + sums[3]) + (sums[5] + sums[7]));
}

double dot_doubles(const double *a, const double *b, int count) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < count; i++) sum += a[i] * b[i];
    return sum;
}

static bool factor_cholesky(double *matrix, size_t size) {
    for (size_t i = 0; i < size; i++)
        for (size_t j = 0; j <= i; j++) {
            const double rest = matrix[i * size + j] - dot_doubles(matrix + i * size, matrix + j * size, (int)j);
            if (i == j && !(rest > 0)) return false;
            matrix[i * size + j] = i == j ? sqrt(rest) : rest / matrix[j * size + j];
        }
    return true;
}

static void subtract_row(double *row, double factor, const double *other, int count) {
#pragma omp simd
    for (int i = 0; i < count; i++) row[i] -= factor * other[i];
}

bool solve_positive(double *matrix, int size, double *right, int columns) {
    const size_t n = (size_t)size;
    if (!factor_cholesky(matrix, n)) return false;
    for (size_t i = 0; i < n; i++) {
        for (size_t j = 0; j < i; j++)
            subtract_row(right + i * columns, matrix[i * n + j], right + j * columns, columns);
        for (int c = 0; c < columns; c++) right[i * columns + c] /= matrix[i * n + i];
    }
    for (size_t i = n; i-- > 0;) {
        for (size_t j = i + 1; j < n; j++)
            subtract_row(right + i * columns, matrix[j * n + i], right + j * columns, columns);
        for (int c = 0; c < columns; c++) right[i * columns + c] /= matrix[i * n + i];
    }
    return true;
}

static void rotate_rows(double *a, double *b, size_t size, double cosine, double sine) {
#pragma omp simd
    for (size_t i = 0; i < size; i++) {
        const double x = a[i], y = b[i];
        a[i] = cosine * x - sine * y;
        b[i] = sine * x + cosine * y;
    }
}

// One Jacobi rotation, which zeroes the entries (p, q) and (q, p).
static void eliminate(double *matrix, size_t n, double *vectors, size_t p, size_t q) {
    const double off = matrix[p * n + q], pp = matrix[p * n + p], qq = matrix[q * n + q];
    const double ratio = (qq - pp) / (2 * off), tangent = copysign(1, ratio) / (fabs(ratio) + hypot(ratio, 1));
    const double cosine = 1 / hypot(tangent, 1), sine = tangent * cosine;
    rotate_rows(matrix + p * n, matrix + q * n, n, cosine, sine);
    rotate_rows(vectors + p * n, vectors + q * n, n, cosine, sine);
    matrix[p * n + p] = pp - tangent * off;
    matrix[q * n + q] = qq + tangent * off;
    matrix[p * n + q] = matrix[q * n + p] = 0;
    for (size_t i = 0; i < n; i++) {
        matrix[i * n + p] = matrix[p * n + i];
        matrix[i * n + q] = matrix[q * n + i];
    }
}

void diagonalise(double *matrix, int size, double *vectors) {
    const size_t n = (size_t)size;
    const double negligible = 1e-9 * sqrt(dot_doubles(matrix, matrix, size * size)) / size;
    for (size_t i = 0; i < n * n; i++) vectors[i] = i / n == i % n;
    bool rotated = true;
    for (int sweep = 0; sweep < 50 && rotated; sweep++) {
        rotated = false;
        for (size_t p = 0; p < n; p++)
            for (size_t q = p + 1; q < n; q++) {
                if (fabs(matrix[p * n + q]) <= negligible) continue;
                eliminate(matrix, n, vectors, p, q);
                rotated = true;
            }
    }
}
