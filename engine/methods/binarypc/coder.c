// Keeps a basis on the host and its index on the back end in step with each other.
#include "engine/methods/binarypc/coder.h"

#include "engine/base/linalg.h"
#include "engine/base/numbers.h"
#include "engine/methods/directions.h"

enum { APPEND_SWEEPS = 4 };

static size_t row_floats(const Basis *basis) {
    return (size_t)basis->sequences * basis->bits * basis->dim;
}

void basis_allocate(Basis *basis, Arena *arena) {
    const size_t channels = (size_t)basis->sequences * basis->dim;
    basis->rows = ARENA_NEW(arena, float, row_floats(basis));
    basis->center = basis->refined ? ARENA_NEW(arena, float, channels) : NULL;
    basis->whitening = basis->refined ? ARENA_NEW(arena, float, channels * basis->dim) : NULL;
}

BinaryIndex index_locate(const Backend *backend, const Basis *shape, int kv_heads, int capacity, SlotArrays *arrays) {
    const size_t floats = sizeof(float) * kv_heads, bits = (size_t)shape->bits, dim = (size_t)shape->dim;
    BinaryIndex index = {.sequences = shape->sequences, .dim = shape->dim, .bits = shape->bits, .capacity = capacity};
    index.basis = index.scan_basis = slot_array(arrays, floats * bits * dim);
    index.gram = slot_array(arrays, floats * bits * bits);
    index.codes = slot_array(arrays, backend->attention->code_bytes(kv_heads, capacity, shape->bits));
    index.errors = slot_array(arrays, floats * capacity);
    index.taints = slot_array(arrays, floats);
    if (!shape->refined) return index;
    index.scan_basis = slot_array(arrays, floats * bits * dim);
    index.center = slot_array(arrays, floats * dim);
    index.whitening = slot_array(arrays, floats * dim * dim);
    index.sweeps = APPEND_SWEEPS;
    return index;
}

static Status make_coder(Backend *backend, const BinaryIndex *index, Arena *arena, Coder *coder, Error *error) {
    const Basis shape = {
        .sequences = index->sequences, .bits = index->bits, .dim = index->dim, .refined = index->whitening != NULL};
    *coder = (Coder){.backend = backend, .basis = shape, .index = *index};
    basis_allocate(&coder->basis, arena);
    return arena_check(arena, error);
}

Status coder_start(Backend *backend, const BinaryIndex *index, Arena *arena, Coder *coder, Error *error) {
    const float *zeros = ARENA_NEW(arena, float, index->sequences);
    TRY(make_coder(backend, index, arena, coder, error));
    return backend->upload(backend, index->taints, zeros, index->sequences * sizeof *zeros, error);
}

Status coder_resume(Backend *backend, const BinaryIndex *index, Arena *arena, Coder *coder, Error *error) {
    TRY(make_coder(backend, index, arena, coder, error));
    const Basis *basis = &coder->basis;
    TRY(backend->download(backend, basis->rows, index->scan_basis, row_floats(basis) * sizeof(float), error));
    if (!basis->refined) return STATUS_OK;
    return backend->download(backend, basis->center, index->center, sizeof(float) * basis->sequences * basis->dim,
                             error);
}

BinaryIndex coder_whitened(const Coder *coder) {
    BinaryIndex index = coder->index;
    index.center = index.whitening = NULL;
    return index;
}

KeyMoments moments_allocate(const Basis *shape, Arena *arena) {
    const size_t sequences = (size_t)shape->sequences;
    return (KeyMoments){
        .key_sums = ARENA_NEW(arena, double, sequences * shape->dim),
        .squares = ARENA_NEW(arena, double, sequences),
        .code_gram = ARENA_NEW(arena, double, sequences * shape->bits * shape->bits),
        .code_cross = ARENA_NEW(arena, double, row_floats(shape)),
    };
}

void basis_multiply(const Basis *shape, const float *rows, const float *matrices, float *to) {
    const size_t dim = (size_t)shape->dim;
#pragma omp parallel for
    for (int row = 0; row < shape->sequences * shape->bits; row++)
        for (size_t d = 0; d < dim; d++)
            to[row * dim + d] =
                (float)dot_floats(rows + row * dim, matrices + (row / shape->bits * dim + d) * dim, shape->dim);
}

Status coder_set_fitted(const Coder *coder, const float *rows, Error *error) {
    SCOPED_ARENA(arena);
    const Basis *basis = &coder->basis;
    const size_t bits = (size_t)basis->bits, dim = (size_t)basis->dim, count = basis->sequences * bits * bits;
    float *gram = ARENA_NEW(&arena, float, count);
    TRY(arena_check(&arena, error));
#pragma omp parallel for
    for (int sequence = 0; sequence < basis->sequences; sequence++) {
        const float *own = rows + sequence * bits * dim;
        float *products = gram + sequence * bits * bits;
        for (size_t i = 0; i < bits; i++)
            for (size_t j = 0; j <= i; j++)
                products[i * bits + j] = products[j * bits + i] =
                    (float)dot_floats(own + i * dim, own + j * dim, basis->dim);
    }
    TRY(coder->backend->upload(coder->backend, coder->index.basis, rows, row_floats(basis) * sizeof *rows, error));
    return coder->backend->upload(coder->backend, coder->index.gram, gram, count * sizeof *gram, error);
}

Status coder_set_space(const Coder *coder, Error *error) {
    const Basis *basis = &coder->basis;
    const size_t size = (size_t)basis->sequences * basis->dim * sizeof(float);
    TRY(coder->backend->upload(coder->backend, coder->index.center, basis->center, size, error));
    return coder->backend->upload(coder->backend, coder->index.whitening, basis->whitening, size * basis->dim, error);
}

Status coder_adopt(Coder *coder, Error *error) {
    const Basis *basis = &coder->basis;
    if (!basis->refined) return coder_set_fitted(coder, basis->rows, error);
    SCOPED_ARENA(arena);
    float *fitted = ARENA_NEW(&arena, float, row_floats(basis));
    TRY(arena_check(&arena, error));
    basis_multiply(basis, basis->rows, basis->whitening, fitted);
    TRY(coder_set_fitted(coder, fitted, error));
    TRY(coder_set_space(coder, error));
    return coder->backend->upload(coder->backend, coder->index.scan_basis, basis->rows,
                                  row_floats(basis) * sizeof(float), error);
}

Status coder_split(const Coder *coder, const KeyRange *keys, const FitOptions *options, int refinements, Error *error) {
    SCOPED_ARENA(arena);
    Backend *backend = coder->backend;
    const Basis *basis = &coder->basis;
    float *host = ARENA_NEW(&arena, float, row_floats(basis));
    float *directions = BACKEND_NEW(backend, &arena, float, row_floats(basis));
    TRY(arena_check(&arena, error));
#pragma omp parallel for
    for (int row = 0; row < basis->sequences * basis->bits; row++)
        draw_direction(options->seed, row / basis->bits % options->kv_heads, row % basis->bits, basis->dim,
                       host + (size_t)row * basis->dim);
    TRY(backend->upload(backend, directions, host, row_floats(basis) * sizeof *host, error));
    const BinaryIndex index = coder_whitened(coder);
    TRY(backend->attention->binary_fit(backend, keys, &index, directions, refinements, error));
    return backend->finish(backend, error);
}
