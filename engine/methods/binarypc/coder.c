#include "engine/methods/binarypc/coder.h"

#include "engine/base/linalg.h"
#include "engine/base/numbers.h"
#include "engine/methods/directions.h"

enum { BUFFER_KEYS = 1024, APPEND_SWEEPS = 4 };

static size_t row_floats(const Basis *basis) {
    return (size_t)basis->sequences * basis->bits * basis->dim;
}

void basis_allocate(Basis *basis, Arena *arena) {
    const size_t channels = (size_t)basis->sequences * basis->dim;
    basis->rows = ARENA_NEW(arena, float, row_floats(basis));
    basis->center = basis->refined ? ARENA_NEW(arena, float, channels) : NULL;
    basis->whitening = basis->refined ? ARENA_NEW(arena, float, channels * basis->dim) : NULL;
}

Status coder_create(Backend *backend, const Basis *shape, int capacity, Arena *arena, Coder *coder, Error *error) {
    const size_t sequences = (size_t)shape->sequences, dim = (size_t)shape->dim;
    *coder = (Coder){.backend = backend, .basis = *shape};
    basis_allocate(&coder->basis, arena);
    coder->scored = coder->fitted = (BinaryIndex){
        .sequences = shape->sequences,
        .dim = shape->dim,
        .bits = shape->bits,
        .capacity = capacity,
        .basis = BACKEND_NEW(backend, arena, float, row_floats(shape)),
        .gram = BACKEND_NEW(backend, arena, float, sequences * shape->bits * shape->bits),
        .codes =
            BACKEND_NEW(backend, arena, char, backend->attention->code_bytes(shape->sequences, capacity, shape->bits)),
        .errors = BACKEND_NEW(backend, arena, float, (sequences * capacity)),
    };
    if (shape->refined) {
        coder->scored.basis = BACKEND_NEW(backend, arena, float, row_floats(shape));
        coder->center = BACKEND_NEW(backend, arena, float, (sequences * dim));
        coder->whitening = BACKEND_NEW(backend, arena, float, (sequences * dim * dim));
        coder->buffer = BACKEND_NEW(backend, arena, float, (sequences * MIN(BUFFER_KEYS, capacity) * dim));
    }
    return arena_check(arena, error);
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

KeyRange transformed_keys(const KeyRange *keys, const float *buffer) {
    KeyRange range = *keys;
    range.type = DTYPE_F32, range.pitch = keys->count, range.rows = buffer;
    return range;
}

KeyRange slice_keys(const KeyRange *keys, int start, int count) {
    KeyRange slice = *keys;
    slice.first += start;
    slice.count = MIN(count, keys->count - start);
    slice.rows = (const char *)keys->rows + (size_t)start * keys->dim * dtype_size(keys->type);
    return slice;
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
    TRY(coder->backend->upload(coder->backend, coder->fitted.basis, rows, row_floats(basis) * sizeof *rows, error));
    return coder->backend->upload(coder->backend, coder->fitted.gram, gram, count * sizeof *gram, error);
}

Status coder_set_space(const Coder *coder, Error *error) {
    const Basis *basis = &coder->basis;
    const size_t size = (size_t)basis->sequences * basis->dim * sizeof(float);
    TRY(coder->backend->upload(coder->backend, coder->center, basis->center, size, error));
    return coder->backend->upload(coder->backend, coder->whitening, basis->whitening, size * basis->dim, error);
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
    return coder->backend->upload(coder->backend, coder->scored.basis, basis->rows, row_floats(basis) * sizeof(float),
                                  error);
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
    TRY(backend->attention->binary_fit(backend, keys, &coder->fitted, directions, refinements, error));
    return backend->finish(backend, error);
}

Status coder_fit(Coder *coder, const KeyRange *keys, const FitOptions *options, Error *error) {
    if (coder->basis.refined) return fit_refined(coder, keys, options, error);
    const size_t size = row_floats(&coder->basis) * sizeof(float);
    TRY(coder_split(coder, keys, options, 0, error));
    TRY(coder->backend->download(coder->backend, coder->basis.rows, coder->fitted.basis, size, error));
    return coder_adopt(coder, error);
}

Status coder_encode(const Coder *coder, const KeyRange *keys, Error *error) {
    Backend *backend = coder->backend;
    if (!coder->basis.refined) return backend->attention->binary_encode(backend, keys, &coder->fitted, false, 0, error);
    for (int start = 0; start < keys->count; start += BUFFER_KEYS) {
        const KeyRange slice = slice_keys(keys, start, BUFFER_KEYS), whitened = transformed_keys(&slice, coder->buffer);
        TRY(backend->attention->transform_keys(backend, &slice, coder->center, coder->whitening, coder->buffer, error));
        TRY(backend->attention->binary_encode(backend, &whitened, &coder->fitted, false, APPEND_SWEEPS, error));
    }
    return STATUS_OK;
}
