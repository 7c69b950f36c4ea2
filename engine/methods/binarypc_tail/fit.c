// The fit is BinaryPC's refined one on a sample, followed by three regressions on the sample's codes. With K the
// sampled keys less their mean, V their values, and H their codes as +1 and -1:
//
// 1. The whitening is Cholesky's factor U of the queries' second moment, and X = K U^T. So an error in X has the size
//    of the error that it causes in the logits.
// 2. A greedy fit of X gives the first H. Then each round solves X ~ H P by least squares, and encodes X again just as
//    every other key will be encoded, so that P suits the encoder and the sample's errors are those of all keys.
// 3. K ~ H B gives the scan basis B, and the second moment of K - H B the error factor.
// 4. The ridge regression V ~ (H, 1) W gives the value rows.
//
// All of it is a chain of kernels, so a GPU never waits for the host in between.
#include "engine/methods/binarypc_tail/fit.h"

#include <math.h>

#include "engine/methods/directions.h"

enum {
    REFINEMENTS = 1,
    ROUNDS = 3,
    SAMPLED_KEYS_PER_ROW = 32,
    NEWEST_DIVISOR = 4, // this part of the sample is the newest keys
};

static const float QUERY_DAMPING = 1; // times the mean eigenvalue, added to the diagonal of the queries' moment
static const float KEY_RIDGE = 1e-4F; // for each key: keeps least squares solvable when two bits are the same
static const float VALUE_RIDGE = 10;
static const float ERROR_STEP = 0.75F; // of the error bits, in mean errors

// The step's correction is exact for normal errors. At full strength it overestimates the tails of trained models.
static const float VARIANCE_SHARE = 0.8F;

typedef struct {
    const Prompt *prompt;
    const TailIndex *index;
    int sequences;
    RowSample older, newest; // the sample's two parts
    int count;               // of both

    // One allocation on the back end holds all the rest.
    float *constants;    // the greedy fit's directions [sequences, bits - ERROR_BITS, dim], and then a 1
    float *greedy_basis; // as large as those
    void *codes;
    Matrix errors;
    Matrix keys, values; // as the cache holds them
    Matrix centered;     // K, and in the end K - H B
    Matrix whitened;     // X
    Matrix signs;        // (H, 1), with zeros for the error bits
    Matrix sign_gram;    // of those
    Matrix cross;        // their products with X, K or V
    Matrix moment;       // of the queries, and later of the errors
} TailFit;

static int fitted_bits(const TailFit *fit) {
    return fit->index->binary.bits - ERROR_BITS;
}

static size_t direction_floats(const TailFit *fit) {
    return (size_t)fit->sequences * fitted_bits(fit) * fit->index->binary.dim;
}

// The newest keys draw the most attention, and the keys to come will be like them, so the sample ends with a run of
// them. A wide spacing of the rest is odd, so that it does not fall in step with tokens that come in pairs.
static void choose_sample(TailFit *fit, int first, int end) {
    const Settings *settings = fit->prompt->settings;
    const int rows = MAX(fit->prompt->cache.dim, settings_int(settings, "bits", 0));
    const int wanted = settings_int(settings, "fit-sample", SAMPLED_KEYS_PER_ROW * rows);
    const int newest = MIN(wanted / NEWEST_DIVISOR, end - first - 1), older_end = end - newest;
    int spacing = MAX((int)lround((double)(older_end - first) / (wanted - newest)), 1);
    if (spacing > 2) spacing |= 1;
    const int older = CEIL_DIV(older_end - first, spacing);
    fit->count = older + newest;
    fit->older =
        (RowSample){.first = older_end - 1 - (older - 1) * spacing, .count = older, .spacing = spacing, .gap = newest};
    fit->newest = (RowSample){.first = older_end, .count = newest, .spacing = 1, .gap = older};
}

static Matrix place_matrix(const TailFit *fit, SlotArrays *arrays, DType type, int rows, int columns) {
    return matrix_of(slot_array(arrays, dtype_size(type) * fit->sequences * rows * columns), type, rows, columns);
}

static void place_arrays(TailFit *fit, SlotArrays *arrays) {
    const KvCache *cache = &fit->prompt->cache;
    const int count = fit->count, dim = cache->dim, bits = fit->index->binary.bits;
    fit->constants = slot_array(arrays, (1 + direction_floats(fit)) * sizeof(float));
    fit->greedy_basis = slot_array(arrays, direction_floats(fit) * sizeof(float));
    fit->codes = slot_array(arrays, fit->prompt->backend->attention->code_bytes(fit->sequences, count, bits));
    fit->errors = place_matrix(fit, arrays, DTYPE_F32, count, 1);
    fit->keys = place_matrix(fit, arrays, cache->type, count, dim);
    fit->values = place_matrix(fit, arrays, cache->type, count, cache->value_dim);
    fit->centered = place_matrix(fit, arrays, DTYPE_F32, count, dim);
    fit->whitened = place_matrix(fit, arrays, DTYPE_F32, count, dim);
    fit->signs = place_matrix(fit, arrays, DTYPE_F32, count, bits + 1);
    fit->sign_gram = place_matrix(fit, arrays, DTYPE_F32, bits + 1, bits + 1);
    fit->cross = place_matrix(fit, arrays, DTYPE_F32, bits + 1, MAX(dim, cache->value_dim));
    fit->moment = place_matrix(fit, arrays, DTYPE_F32, dim, dim);
}

static Status upload_constants(const TailFit *fit, Error *error) {
    SCOPED_ARENA(arena);
    const int seed = settings_int(fit->prompt->settings, "fit-seed", 0), bits = fitted_bits(fit);
    const int dim = fit->index->binary.dim, kv_heads = fit->prompt->cache.kv_heads;
    float *host = ARENA_NEW(&arena, float, direction_floats(fit) + 1);
    TRY(arena_check(&arena, error));
    for (int row = 0; row < fit->sequences * bits; row++)
        draw_direction(seed, row / bits % kv_heads, row % bits, dim, host + (size_t)row * dim);
    host[direction_floats(fit)] = 1;
    Backend *backend = fit->prompt->backend;
    return backend->upload(backend, fit->constants, host, (direction_floats(fit) + 1) * sizeof *host, error);
}

static Matrix ones(const TailFit *fit, int rows, int columns) {
    return (Matrix){
        .data = fit->constants + direction_floats(fit), .type = DTYPE_F32, .rows = rows, .columns = columns};
}

// A scale of 0 stands for 1.
static Status multiply(const TailFit *fit, Product product, Error *error) {
    product.sequences = fit->sequences;
    if (product.scale == 0) product.scale = 1;
    return fit->prompt->backend->attention->multiply(fit->prompt->backend, &product, error);
}

static Status eliminate(const TailFit *fit, Elimination job, Error *error) {
    job.sequences = fit->sequences;
    return fit->prompt->backend->attention->eliminate(fit->prompt->backend, &job, error);
}

static Status average_rows(const TailFit *fit, Matrix rows, float factor, float *to, Error *error) {
    const Product mean = {.left = ones(fit, 1, rows.rows),
                          .right = rows,
                          .scale = factor / (float)rows.rows,
                          .to = matrix_of(to, DTYPE_F32, 1, rows.columns)};
    return multiply(fit, mean, error);
}

static Status find_moment(const TailFit *fit, Matrix rows, float factor, Error *error) {
    const Product moment = {
        .left = matrix_transposed(rows), .right = rows, .scale = factor / (float)rows.rows, .to = fit->moment};
    return multiply(fit, moment, error);
}

static Status gather_sample(const TailFit *fit, bool values, Error *error) {
    Backend *backend = fit->prompt->backend;
    const Matrix *to = values ? &fit->values : &fit->keys;
    RowSample older = fit->older, newest = fit->newest;
    older.values = newest.values = values;
    void *after_older = (char *)to->data + matrix_place(to, 0, older.count, 0) * dtype_size(to->type);
    TRY(backend->attention->gather_rows(backend, &fit->prompt->cache, &older, to->data, error));
    return backend->attention->gather_rows(backend, &fit->prompt->cache, &newest, after_older, error);
}

static Status whiten_sample(const TailFit *fit, Error *error) {
    const BinaryIndex *binary = &fit->index->binary;
    const int dim = binary->dim, queries = fit->prompt->cache.group * fit->index->query_ring;
    const Matrix whitening = matrix_of(binary->whitening, DTYPE_F32, dim, dim);
    TRY(average_rows(fit, fit->keys, 1, binary->center, error));
    const Product centering = {.addend = fit->keys,
                               .scale = -1,
                               .left = ones(fit, fit->count, 1),
                               .right = matrix_of(binary->center, DTYPE_F32, 1, dim),
                               .to = fit->centered};
    TRY(multiply(fit, centering, error));
    TRY(find_moment(fit, matrix_of(fit->index->queries, DTYPE_F32, queries, dim), 1, error));
    const Elimination factoring = {
        .matrix = fit->moment, .normalised = true, .ridge = QUERY_DAMPING, .ridged = dim, .to = whitening};
    TRY(eliminate(fit, factoring, error));
    return multiply(fit, (Product){.left = fit->centered, .right = matrix_transposed(whitening), .to = fit->whitened},
                    error);
}

// An index of the whitened sample alone, under the basis that is being fitted.
static BinaryIndex sample_index(const TailFit *fit) {
    const BinaryIndex *binary = &fit->index->binary;
    return (BinaryIndex){.sequences = fit->sequences,
                         .dim = binary->dim,
                         .bits = binary->bits,
                         .capacity = fit->count,
                         .basis = binary->basis,
                         .gram = binary->gram,
                         .codes = fit->codes,
                         .errors = fit->errors.data};
}

static KeyRange whitened_keys(const TailFit *fit) {
    return (KeyRange){.type = DTYPE_F32,
                      .sequences = fit->sequences,
                      .dim = fit->whitened.columns,
                      .count = fit->count,
                      .pitch = fit->count,
                      .rows = fit->whitened.data};
}

// Brings `signs` and `sign_gram` up to date with the codes.
static Status read_signs(const TailFit *fit, const BinaryIndex *coded, Error *error) {
    Backend *backend = fit->prompt->backend;
    const Matrix fitted = matrix_corner(fit->signs, fit->count, fitted_bits(fit));
    TRY(backend->attention->code_signs(backend, coded, &fitted, error));
    return multiply(fit, (Product){.left = matrix_transposed(fit->signs), .right = fit->signs, .to = fit->sign_gram},
                    error);
}

static Status fit_greedily(const TailFit *fit, Error *error) {
    Backend *backend = fit->prompt->backend;
    const KeyRange keys = whitened_keys(fit);
    BinaryIndex greedy = sample_index(fit);
    greedy.bits = fitted_bits(fit);
    greedy.basis = fit->greedy_basis;
    TRY(backend->attention->binary_fit(backend, &keys, &greedy, fit->constants, REFINEMENTS, error));

    Matrix last_column = matrix_corner(fit->signs, fit->count, 1);
    last_column.data = (float *)last_column.data + fit->index->binary.bits;
    TRY(multiply(fit, (Product){.left = ones(fit, keys.count, 1), .right = ones(fit, 1, 1), .to = last_column}, error));
    return read_signs(fit, &greedy, error);
}

// Regresses `targets` on as many columns of the signs as `to` has rows. The constant one has no ridge.
static Status regress(const TailFit *fit, Matrix targets, float ridge, Matrix to, Error *error) {
    const Matrix signs = matrix_corner(fit->signs, fit->count, to.rows);
    const Matrix cross = matrix_corner(fit->cross, to.rows, to.columns);
    TRY(multiply(fit, (Product){.left = matrix_transposed(signs), .right = targets, .to = cross}, error));
    const Elimination system = {.matrix = matrix_corner(fit->sign_gram, to.rows, to.rows),
                                .ridge = ridge,
                                .ridged = fit->index->binary.bits,
                                .right = cross,
                                .to = to};
    return eliminate(fit, system, error);
}

static Status refine_basis(const TailFit *fit, Error *error) {
    Backend *backend = fit->prompt->backend;
    const KeyRange keys = whitened_keys(fit);
    const BinaryIndex index = sample_index(fit);
    const Matrix basis = matrix_of(index.basis, DTYPE_F32, index.bits, index.dim);
    const Matrix gram = matrix_of(index.gram, DTYPE_F32, index.bits, index.bits);
    TRY(progress_report(backend->progress, STAGE_INDEX, 1, error));
    TRY(regress(fit, fit->whitened, KEY_RIDGE * (float)keys.count, basis, error));
    TRY(multiply(fit, (Product){.left = basis, .right = matrix_transposed(basis), .to = gram}, error));
    TRY(backend->attention->binary_encode(backend, &keys, &index, false, fit->index->binary.sweeps, error));
    return read_signs(fit, &index, error);
}

static Status fit_estimates(const TailFit *fit, Error *error) {
    const TailIndex *index = fit->index;
    const int bits = index->binary.bits, dim = index->binary.dim, count = fit->count;
    const Matrix scan_basis = matrix_of(index->binary.scan_basis, DTYPE_F32, bits, dim);
    TRY(average_rows(fit, fit->errors, ERROR_STEP, index->binary.error_steps, error));
    TRY(regress(fit, fit->centered, KEY_RIDGE * (float)count, scan_basis, error));
    TRY(regress(fit, fit->values, VALUE_RIDGE, matrix_of(index->value_rows, DTYPE_BF16, bits + 1, index->value_dim),
                error));
    if (settings_is(fit->prompt->settings, "estimate", "uncorrected")) return STATUS_OK; // The error factor stays zero.
    const Product residual = {.addend = fit->centered,
                              .scale = -1,
                              .left = matrix_corner(fit->signs, count, bits),
                              .right = scan_basis,
                              .to = fit->centered};
    TRY(multiply(fit, residual, error));
    TRY(find_moment(fit, fit->centered, VARIANCE_SHARE, error));
    const Matrix factor = matrix_of(index->error_factor, DTYPE_BF16, dim, dim);
    const Elimination factoring = {.matrix = fit->moment, .to = factor};
    return eliminate(fit, factoring, error);
}

Status tail_fit(const Prompt *prompt, const TailIndex *index, int first, int end, Error *error) {
    SCOPED_ARENA(arena);
    TailFit fit = {.prompt = prompt, .index = index, .sequences = prompt->cache.sequences};
    choose_sample(&fit, first, end);
    SlotArrays arrays = {.slots = 1};
    place_arrays(&fit, &arrays);
    arrays = (SlotArrays){.memory = BACKEND_NEW(prompt->backend, &arena, char, arrays.used), .slots = 1};
    TRY(arena_check(&arena, error));
    place_arrays(&fit, &arrays);

    TRY(upload_constants(&fit, error));
    TRY(gather_sample(&fit, false, error));
    TRY(gather_sample(&fit, true, error));
    TRY(whiten_sample(&fit, error));
    TRY(fit_greedily(&fit, error));
    for (int round = 0; round < ROUNDS; round++) TRY(refine_basis(&fit, error));
    return fit_estimates(&fit, error);
}
