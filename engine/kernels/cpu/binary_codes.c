// Encodes keys as BinaryPC codes under a given basis P, and sums keys and codes for the fits.
//
// A code h has +1 or -1 for each row of P, and h P approximates the key k. Each bit is the sign of the product of its
// row with the residual k - h P. The encoder never forms that residual. It keeps the products c = P (k - h P), because
// setting or flipping a bit changes c by a multiple of one row of the Gram matrix P P^T.
#include "engine/base/linalg.h"
#include "engine/kernels/cpu/kernels.h"

enum { SUMMED_KEYS = 1024, MOST_SHARES = 32, TILES_BETWEEN_POLLS = 2048 };

size_t cpu_code_bytes(int sequences, int capacity, int bits) {
    return sequences * code_blocks(capacity) * CEIL_DIV(bits, 8) * CODE_BLOCK;
}

Status cpu_write_codes(Backend *backend, const BinaryIndex *index, const uint8_t *host, Error *error) {
    (void)backend, (void)error;
    for (int sequence = 0; sequence < index->sequences; sequence++)
        for (int key = 0; key < index->capacity; key++)
            for (int byte = 0; byte < CEIL_DIV(index->bits, 8); byte++)
                first_code_byte(index, sequence, key)[byte * CODE_BLOCK] = *host++;
    return STATUS_OK;
}

Status cpu_read_codes(Backend *backend, const BinaryIndex *index, uint8_t *host, Error *error) {
    (void)backend, (void)error;
    for (int sequence = 0; sequence < index->sequences; sequence++)
        for (int key = 0; key < index->capacity; key++)
            for (int byte = 0; byte < CEIL_DIV(index->bits, 8); byte++)
                *host++ = first_code_byte(index, sequence, key)[byte * CODE_BLOCK];
    return STATUS_OK;
}

// Writes +1 or -1 times `factor` for each bit.
static void read_signs(const BinaryIndex *index, int sequence, int key, float factor, float *signs) {
    const uint8_t *code = first_code_byte(index, sequence, key);
    const float values[] = {factor, -factor};
    for (unsigned bit = 0; bit < (unsigned)index->bits; bit++)
        signs[bit] = values[code[bit / 8 * CODE_BLOCK] >> bit % 8 & 1];
}

Status cpu_code_signs(Backend *backend, const BinaryIndex *index, const Matrix *to, Error *error) {
    (void)backend, (void)error;
#pragma omp parallel for if (index->sequences > 1)
    for (int sequence = 0; sequence < index->sequences; sequence++)
        for (int key = 0; key < to->rows; key++) {
            float signs[MOST_BITS];
            read_signs(index, sequence, key, 1, signs);
            memcpy((float *)to->data + matrix_place(to, sequence, key, 0), signs, to->columns * sizeof *signs);
        }
    return STATUS_OK;
}

static const float *basis_of(const BinaryIndex *index, int sequence) {
    return index->basis + (size_t)sequence * index->bits * index->dim;
}

void measure_errors(const Primitives *math, const BinaryIndex *index, int sequence, int first, int count, float *rows) {
    _Alignas(64) float signs[TILE_ROWS * MOST_BITS];
    const int bits = index->bits, dim = index->dim;
    if (count < 1) return;
    for (int i = 0; i < count; i++) read_signs(index, sequence, first + i, -1, signs + i * bits);
    math->accumulate(signs, bits, basis_of(index, sequence), bits, dim, rows, count);
    for (int i = 0; i < count; i++)
        store_error(index, sequence, first + i, (float)dot_floats(rows + i * dim, rows + i * dim, dim));
}

static void add_row(float *products, float factor, const float *row, int first, int end) {
#pragma omp simd
    for (int i = first; i < end; i++) products[i] += factor * row[i];
}

// `products` holds P k on entry, and is overwritten.
static void encode_key(const BinaryIndex *index, int sequence, int key, float *products, bool keep_code, int sweeps) {
    const int bits = index->bits;
    const float *gram = index->gram + (size_t)sequence * bits * bits;
    float signs[MOST_BITS] = {0};
    if (keep_code) read_signs(index, sequence, key, 1, signs);
    for (int bit = 0; bit < bits; bit++) {
        if (!keep_code) signs[bit] = (float)(1 - 2 * (products[bit] < 0));
        add_row(products, -signs[bit], gram + bit * bits, sweeps > 0 ? 0 : bit / 4 * 4, bits);
    }
    for (int sweep = 0; sweep < sweeps; sweep++)
        for (int bit = 0; bit < bits; bit++) {
            if (signs[bit] * products[bit] + gram[bit * bits + bit] >= 0) continue;
            add_row(products, 2 * signs[bit], gram + bit * bits, 0, bits);
            signs[bit] = -signs[bit];
        }
    uint8_t *code = first_code_byte(index, sequence, key);
    for (int byte = 0; byte < CEIL_DIV(bits, 8); byte++) {
        int value = 0;
        for (int i = 0; i < MIN(8, bits - 8 * byte); i++) value |= (signs[8 * byte + i] < 0) << i;
        code[byte * CODE_BLOCK] = (uint8_t)value;
    }
}

// Writes matrix * (key - center) for at most tile_rows() keys, from the arrays of all sequences.
static void transform_tile(const Primitives *math, const KeyRange *keys, size_t sequence, int start, int count,
                           const float *center, const float *matrix, float *to) {
    _Alignas(64) float tile[TILE_FLOATS];
    const int dim = keys->dim;
    widen_keys(math, keys, (int)sequence, start, count, tile);
    for (int i = 0; i < count; i++) add_row(tile + i * dim, -1, center + sequence * dim, 0, dim);
    math->multiply(tile, count, matrix + sequence * dim * dim, dim, dim, to, dim);
}

static void write_error_bits(const BinaryIndex *index, int sequence, int key) {
    const int level = error_level(index, sequence, key);
    for (int i = 0; i < ERROR_BITS; i++) {
        const unsigned bit = (unsigned)(index->bits - ERROR_BITS + i), negative = !(level >> i & 1);
        uint8_t *byte = first_code_byte(index, sequence, key) + bit / 8 * CODE_BLOCK;
        *byte = (uint8_t)((*byte & ~(1U << bit % 8)) | negative << bit % 8);
    }
}

static void encode_tile(const Primitives *math, const KeyRange *keys, const BinaryIndex *index, int sequence, int start,
                        bool keep_codes, int sweeps) {
    _Alignas(64) float tile[TILE_FLOATS], products[TILE_ROWS * MOST_BITS];
    const int count = MIN(tile_rows(keys->dim), keys->count - start), bits = index->bits;
    if (index->whitening)
        transform_tile(math, keys, (size_t)sequence, start, count, index->center, index->whitening, tile);
    else
        widen_keys(math, keys, sequence, start, count, tile);
    math->multiply(tile, count, basis_of(index, sequence), bits, keys->dim, products, bits);
    for (int i = 0; i < count; i++)
        encode_key(index, sequence, keys->first + start + i, products + i * bits, keep_codes, sweeps);
    measure_errors(math, index, sequence, keys->first + start, count, tile);
    for (int i = 0; index->error_steps && i < count; i++) write_error_bits(index, sequence, keys->first + start + i);
}

Status cpu_binary_encode(Backend *backend, const KeyRange *keys, const BinaryIndex *index, bool keep_codes, int sweeps,
                         Error *error) {
    const int rows = tile_rows(keys->dim), tiles = CEIL_DIV(keys->count, rows);
    const size_t tasks = (size_t)keys->sequences * tiles;
    for (size_t first = 0; first < tasks; first += TILES_BETWEEN_POLLS) {
        if (first > 0) TRY(progress_report(backend->progress, STAGE_INDEX, (double)first / (double)tasks, error));
        const size_t end = MIN(first + TILES_BETWEEN_POLLS, tasks);
#pragma omp parallel for schedule(dynamic, 4) if ((size_t)keys->sequences * keys->count > 64)
        for (size_t task = first; task < end; task++)
            encode_tile(host_of(backend)->math, keys, index, (int)(task / tiles), (int)(task % tiles) * rows,
                        keep_codes, sweeps);
    }
    return STATUS_OK;
}

Status cpu_transform_keys(Backend *backend, const KeyRange *keys, const float *center, const float *matrix, float *to,
                          Error *error) {
    (void)error;
    const Primitives *math = host_of(backend)->math;
    const int dim = keys->dim, rows = tile_rows(dim), tiles = CEIL_DIV(keys->count, rows);
#pragma omp parallel for schedule(dynamic, 4) if ((size_t)keys->sequences * keys->count > 64)
    for (size_t task = 0; task < (size_t)keys->sequences * tiles; task++) {
        const size_t sequence = task / tiles;
        const int start = (int)(task % tiles) * rows;
        transform_tile(math, keys, sequence, start, MIN(rows, keys->count - start), center, matrix,
                       to + (sequence * keys->count + start) * dim);
    }
    return STATUS_OK;
}

// Adds the keys [first, end) to `sums`, which holds the sum of the keys [dim], H^T K [bits, dim] and H^T H [bits,
// bits]. Returns the sum of the squares of their elements.
static double sum_keys(const Primitives *math, const KeyRange *keys, const BinaryIndex *index, int sequence, int first,
                       int end, float *sums) {
    const int dim = keys->dim, rows = tile_rows(dim), bits = index ? index->bits : 0;
    double squares = 0;
    for (int start = first; start < end; start += rows) {
        _Alignas(64) float tile[TILE_FLOATS], signs[TILE_ROWS * MOST_BITS], columns[(1 + MOST_BITS) * TILE_ROWS];
        const int count = MIN(rows, end - start);
        widen_keys(math, keys, sequence, start, count, tile);
        squares += dot_floats(tile, tile, count * dim);
        for (int i = 0; i < count; i++) {
            columns[i] = 1;
            if (index) read_signs(index, sequence, keys->first + start + i, 1, signs + i * bits);
            for (int bit = 0; bit < bits; bit++) columns[(1 + bit) * TILE_ROWS + i] = signs[i * bits + bit];
        }
        math->accumulate(columns, TILE_ROWS, tile, count, dim, sums, 1 + bits);
        math->accumulate(columns + TILE_ROWS, TILE_ROWS, signs, count, bits, sums + (size_t)(1 + bits) * dim, bits);
    }
    return squares;
}

// A sequence's keys are divided among a number of tasks that does not depend on the threads. Each task sums SUMMED_KEYS
// keys at a time in fp32, and adds those sums up in double precision.
Status cpu_key_moments(Backend *backend, const KeyRange *keys, const BinaryIndex *index, const KeyMoments *moments,
                       Error *error) {
    SCOPED_ARENA(arena);
    const size_t dim = (size_t)keys->dim, bits = index ? (size_t)index->bits : 0;
    const size_t size = dim + bits * dim + bits * bits + 1;
    const int shares = MIN(CEIL_DIV(keys->count, SUMMED_KEYS), CEIL_DIV(MOST_SHARES, keys->sequences));
    const int tasks = keys->sequences * MAX(shares, 1);
    float *recent = ARENA_NEW(&arena, float, (tasks * size));
    double *totals = ARENA_NEW(&arena, double, (tasks * size));
    TRY(arena_check(&arena, error));
#pragma omp parallel for schedule(dynamic) if (shares > 1 || tasks > 8)
    for (int task = 0; task < keys->sequences * shares; task++) {
        float *sums = recent + task * size;
        double *total = totals + task * size;
        for (int first = task / keys->sequences * SUMMED_KEYS; first < keys->count; first += shares * SUMMED_KEYS) {
            total[size - 1] += sum_keys(host_of(backend)->math, keys, index, task % keys->sequences, first,
                                        MIN(first + SUMMED_KEYS, keys->count), sums);
            for (size_t i = 0; i + 1 < size; i++) {
                total[i] += sums[i];
                sums[i] = 0;
            }
        }
    }
    for (size_t sequence = 0; sequence < (size_t)keys->sequences; sequence++) {
        double *total = totals + sequence * size;
        for (size_t share = 1; share < (size_t)shares; share++)
            for (size_t i = 0; i < size; i++) total[i] += total[share * keys->sequences * size + i];
        memcpy(moments->key_sums + sequence * dim, total, dim * sizeof *total);
        moments->squares[sequence] = total[size - 1];
        if (index) memcpy(moments->code_cross + sequence * bits * dim, total + dim, bits * dim * sizeof *total);
        if (index)
            memcpy(moments->code_gram + sequence * bits * bits, total + dim + bits * dim, bits * bits * sizeof *total);
    }
    return STATUS_OK;
}
