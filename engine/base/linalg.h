// Small dense algebra on the host, in double precision. Matrices are row-major.
#pragma once

#include <stdbool.h>

double dot_floats(const float *a, const float *b, int count);
double dot_doubles(const double *a, const double *b, int count);

// Overwrites `right` [size, columns] with the X for which matrix * X = right, and spoils the symmetric `matrix`.
// False, with `right` untouched, unless the matrix is positive definite.
bool solve_positive(double *matrix, int size, double *right, int columns);

// Diagonalises a symmetric matrix in place and writes the eigenvectors as the rows of `vectors`.
void diagonalise(double *matrix, int size, double *vectors);
