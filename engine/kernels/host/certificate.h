// DoSA's upper bound on one row's scores. For a key k with scale a, and m the keys' center,
//
//     bound = a * (rows(k) + slope * |k| + raw_margin) + radius * |a k - m| + offset
//
// where rows() is a HeadSet of the retained heads and up to two auxiliary rows. certificate.c derives it, and
// docs/kernels.md shows that it survives rounding.
#pragma once

#include "engine/base/arena.h"
#include "engine/kernels/indexer.h"

enum { MOST_AUXILIARY_ROWS = 2 };

typedef enum { ROLE_UNUSED, ROLE_RETAINED, ROLE_PROJECTED, ROLE_SUPPORT } HeadRole;

typedef struct {
    int heads, dim;
    const float *q;          // [heads, dim]
    const float *weights;    // [heads]
    const float *activation; // [heads], the share of some keys with q.k > 0
    const float *center;     // [dim]; read only for the centered certificate
    double largest_key;      // at least |k| and a |k| for every key
} CertificateInput;

typedef struct {
    int count;               // of rows
    float *rows;             // [heads + MOST_AUXILIARY_ROWS, dim]
    float *weights, *floors; // [heads + MOST_AUXILIARY_ROWS]
    HeadRole *roles;         // [heads]
    int projected;           // heads with ROLE_PROJECTED
    double slope, raw_margin, radius, offset;
    double *norms, *residuals; // working space
} Bound;

// Allocates a bound's arrays. The caller checks the arena.
Bound bound_allocate(Arena *arena, int heads, int dim);

// `screening->retained` is below the number of heads.
void bound_plan(const CertificateInput *input, const Screening *screening, Bound *bound);

// Fills `activation` [heads] from `keys` [count, dim].
void measure_activation(const float *q, int heads, int dim, const float *keys, int count, float *activation);

// `distance` is at least |a k - m|, and `norm` at least |k|. Rounding the result to the nearest float keeps it at or
// above the score, which is a float itself.
static inline float bound_evaluate(const Bound *bound, float rows, float scale, float norm, float distance) {
    return (float)(scale * (rows + bound->slope * norm + bound->raw_margin) + bound->radius * distance + bound->offset);
}
