// A BinaryPC basis and the codes made under it. A key is approximated by center + h * rows, with h all +1 or -1.
//
// The greedy fit has no center. The refined one fits (key - center) * whitening, where the whitening is the square root
// of the queries' second moment, so that a code's error is the error of the scores that it gives.
#pragma once

#include "engine/methods/method.h"

// Its arrays are in host memory.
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
    BinaryIndex index;
} Coder;

typedef struct {
    int seed;
    int kv_heads;         // sequences this far apart draw the same directions
    int query_count;      // of each sequence; with none, the refined fit's whitening is the identity
    const float *queries; // host [sequences, query_count, dim]
} FitOptions;

// Allocates the arrays of a basis whose shape is set. The caller checks the arena.
void basis_allocate(Basis *basis, Arena *arena);

// Places the arrays of an index. `shape` gives the basis's sizes, and a slot holds `kv_heads` of its sequences.
BinaryIndex index_locate(const Backend *backend, const Basis *shape, int kv_heads, int capacity, SlotArrays *arrays);

// Starts a coder for a new index, with an empty basis in the arena.
Status coder_start(Backend *backend, const BinaryIndex *index, Arena *arena, Coder *coder, Error *error);

// Reads the rows and the center of an index that exists back into the arena.
Status coder_resume(Backend *backend, const BinaryIndex *index, Arena *arena, Coder *coder, Error *error);

// Makes the index use the basis that the caller has written into coder->basis.
Status coder_adopt(Coder *coder, Error *error);

// Uploads host `rows` [sequences, bits, dim] as the basis in the space of the fit, with their Gram matrix.
Status coder_set_fitted(const Coder *coder, const float *rows, Error *error);

// A view of the index for keys that have been whitened already.
BinaryIndex coder_whitened(const Coder *coder);

// Draws the random directions and runs the back end's fit.
Status coder_split(const Coder *coder, const KeyRange *keys, const FitOptions *options, int refinements, Error *error);

// Uploads the basis's center and whitening.
Status coder_set_space(const Coder *coder, Error *error);

// Writes `to` [sequences, bits, dim] = each sequence's rows times its symmetric matrix [dim, dim].
void basis_multiply(const Basis *shape, const float *rows, const float *matrices, float *to);

// Host arrays for key_moments.
KeyMoments moments_allocate(const Basis *shape, Arena *arena);
