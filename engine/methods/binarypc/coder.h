// A BinaryPC basis and the codes made under it. A key is approximated by center + h * rows, with h all +1 or -1.
//
// The greedy fit has no center. The refined one fits (key - center) * whitening, where the whitening is the square root
// of the queries' second moment, so that a code's error is the error of the scores that it gives.
#pragma once

#include "engine/kernels/backend.h"

// Host.
typedef struct {
    int sequences, bits, dim;
    bool refined;
    float *rows;      // [sequences, bits, dim]
    float *center;    // [sequences, dim], if refined
    float *whitening; // [sequences, dim, dim], if refined
} Basis;

typedef struct {
    Backend *backend;
    Basis basis;
    BinaryIndex fitted; // in the space of the fit, for encoding
    BinaryIndex scored; // the same codes with the basis in the keys' space, for scanning
    float *center, *whitening;
    float *buffer; // for keys on their way into the space of the fit
} Coder;

typedef struct {
    int seed;
    int kv_heads;         // sequences this far apart draw the same directions
    int query_count;      // of each sequence; with none, the refined fit's whitening is the identity
    const float *queries; // host [sequences, query_count, dim]
} FitOptions;

// Allocates the arrays of a basis whose shape is set. The caller checks the arena.
void basis_allocate(Basis *basis, Arena *arena);

// `shape` gives the basis's sizes.
Status coder_create(Backend *backend, const Basis *shape, int capacity, Arena *arena, Coder *coder, Error *error);

// Finds the basis, and leaves the codes and errors of these keys.
Status coder_fit(Coder *coder, const KeyRange *keys, const FitOptions *options, Error *error);

// Takes up the basis that the caller has written into coder->basis.
Status coder_adopt(Coder *coder, Error *error);

// Writes codes and errors under the basis. It only calls kernels.
Status coder_encode(const Coder *coder, const KeyRange *keys, Error *error);

// Uploads host `rows` [sequences, bits, dim] as the basis in the space of the fit, with their Gram matrix.
Status coder_set_fitted(const Coder *coder, const float *rows, Error *error);

// Draws the random directions and runs the back end's fit.
Status coder_split(const Coder *coder, const KeyRange *keys, const FitOptions *options, int refinements, Error *error);

// Uploads the basis's center and whitening.
Status coder_set_space(const Coder *coder, Error *error);

// Writes `to` [sequences, bits, dim] = each sequence's rows times its symmetric matrix [dim, dim].
void basis_multiply(const Basis *shape, const float *rows, const float *matrices, float *to);

// Host arrays for key_moments.
KeyMoments moments_allocate(const Basis *shape, Arena *arena);

// The range that transform_keys leaves in `buffer`.
KeyRange transformed_keys(const KeyRange *keys, const float *buffer);

// Up to `count` keys of a range, from its `start`-th.
KeyRange slice_keys(const KeyRange *keys, int start, int count);

// The refined half of coder_fit.
Status fit_refined(Coder *coder, const KeyRange *keys, const FitOptions *options, Error *error);

// Writes `curve` [bits + 1]: norm(K - approximation) / norm(K) with the first 0, 1, ... bits. NaN if the keys are zero.
Status coder_residuals(const Coder *coder, const KeyRange *keys, double *curve, Error *error);
