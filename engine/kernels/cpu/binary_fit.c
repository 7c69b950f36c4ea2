// BinaryPC's greedy fit, which finds a basis P and codes H for the keys K one bit at a time.
//
// Let R = K - H P be what the earlier bits leave unexplained. Starting from a random direction v, a new bit is u =
// sign(R v), and its row of the basis is v = u^T R / count. This file never stores R, because
//
//     R v = K v - H (P v)   and   u^T R = u^T K - (u^T H) P.
//
// So a bit costs one pass over the keys in the type that the cache holds. H (P v) comes from a table for each byte of
// the code, and u^T H from counting bits in bitmaps of H's columns.
#include "engine/kernels/cpu/kernels.h"

enum { PART_KEYS = 1024, PART_WORDS = PART_KEYS / 64 };

typedef float ByteTable[256];

typedef struct {
    const Primitives *math;
    const KeyRange *keys;
    const BinaryIndex *index;
    int parts, bit;
    ByteTable *tables; // [sequences, bytes], of H (P v)
    uint64_t *columns; // [sequences, parts, bits, PART_WORDS]
    float *key_sums;   // [sequences, parts, dim], of u^T K
    int *sign_sums;    // [sequences, parts, bits], of u^T H
} GreedyFit;

static float *basis_row(const GreedyFit *fit, int sequence, int bit) {
    return fit->index->basis + ((size_t)sequence * fit->index->bits + bit) * fit->index->dim;
}

static ByteTable *tables_of(const GreedyFit *fit, int sequence) {
    return fit->tables + (size_t)sequence * CEIL_DIV(fit->index->bits, 8);
}

static void fill_tables(const GreedyFit *fit, int sequence) {
    float products[MOST_BITS] = {0};
    fit->math->multiply(basis_row(fit, sequence, fit->bit), 1, basis_row(fit, sequence, 0), fit->bit, fit->index->dim,
                        products, 0);
    for (int byte = 0; byte < CEIL_DIV(fit->bit, 8); byte++) {
        float *table = tables_of(fit, sequence)[byte];
        table[0] = 0;
        for (int i = 0; i < 8; i++) table[0] += products[8 * byte + i];
        for (unsigned value = 1; value < 256; value++)
            table[value] = table[value & (value - 1)] - 2 * products[8 * byte + __builtin_ctz(value)];
    }
}

// Turns the keys' products with v into the signs u, and writes those into their codes and the bit's column.
static void take_signs(const GreedyFit *fit, int sequence, int start, int count, float *products, uint64_t *column) {
    ByteTable *tables = tables_of(fit, sequence);
    const int bit = fit->bit, bytes = CEIL_DIV(bit, 8);
    for (int i = 0; i < count; i++) {
        uint8_t *code = first_code_byte(fit->index, sequence, fit->keys->first + start + i);
        uint8_t *byte = code + bit / 8 * CODE_BLOCK;
        float coded = 0;
        for (int b = 0; b < bytes; b++) coded += tables[b][code[b * CODE_BLOCK]];
        const int negative = products[i] < coded;
        *byte = (uint8_t)((*byte & ((1 << bit % 8) - 1)) | negative << bit % 8);
        column[(start + i) % PART_KEYS / 64] |= (uint64_t)negative << (start + i) % 64;
        products[i] = (float)(1 - 2 * negative);
    }
}

static void split_part(const GreedyFit *fit, int task) {
    const int sequence = task / fit->parts, first = task % fit->parts * PART_KEYS;
    const int end = MIN(first + PART_KEYS, fit->keys->count);
    const int dim = fit->keys->dim, rows = tile_rows(dim), bits = fit->index->bits;
    uint64_t *columns = fit->columns + (size_t)task * bits * PART_WORDS, *own = columns + fit->bit * PART_WORDS;
    float *sum = memset(fit->key_sums + (size_t)task * dim, 0, dim * sizeof *sum);
    memset(own, 0, PART_WORDS * sizeof *own);
    for (int start = first; start < end; start += rows) {
        _Alignas(64) float tile[TILE_FLOATS], signs[TILE_ROWS];
        const int count = MIN(rows, end - start);
        widen_keys(fit->math, fit->keys, sequence, start, count, tile);
        fit->math->multiply(basis_row(fit, sequence, fit->bit), 1, tile, count, dim, signs, 0);
        take_signs(fit, sequence, start, count, signs, own);
        fit->math->accumulate(signs, 0, tile, count, dim, sum, 1);
    }
    for (int bit = 0; bit < fit->bit; bit++) {
        int differing = 0;
        for (int word = 0; word < PART_WORDS; word++)
            differing += __builtin_popcountll(own[word] ^ columns[bit * PART_WORDS + word]);
        fit->sign_sums[(size_t)task * bits + bit] = end - first - 2 * differing;
    }
}

static void update_row(const GreedyFit *fit, int sequence) {
    const int dim = fit->keys->dim;
    double sum[MOST_DIM] = {0}, overlaps[MOST_BITS] = {0};
    for (size_t task = (size_t)sequence * fit->parts; task < (size_t)(sequence + 1) * fit->parts; task++) {
        for (int d = 0; d < dim; d++) sum[d] += fit->key_sums[task * dim + d];
        for (int bit = 0; bit < fit->bit; bit++) overlaps[bit] += fit->sign_sums[task * fit->index->bits + bit];
    }
    for (int bit = 0; bit < fit->bit; bit++) {
        const float *row = basis_row(fit, sequence, bit);
#pragma omp simd
        for (int d = 0; d < dim; d++) sum[d] -= overlaps[bit] * row[d];
    }
    for (int d = 0; d < dim; d++) basis_row(fit, sequence, fit->bit)[d] = (float)(sum[d] / fit->keys->count);
}

static void split_keys(const GreedyFit *fit) {
    const int sequences = fit->keys->sequences, tasks = sequences * fit->parts;
#pragma omp parallel for if (sequences > 4)
    for (int sequence = 0; sequence < sequences; sequence++) fill_tables(fit, sequence);
#pragma omp parallel for schedule(dynamic) if (tasks > 2)
    for (int task = 0; task < tasks; task++) split_part(fit, task);
#pragma omp parallel for if (sequences > 4)
    for (int sequence = 0; sequence < sequences; sequence++) update_row(fit, sequence);
}

Status cpu_binary_fit(Backend *backend, const KeyRange *keys, const BinaryIndex *index, const float *directions,
                      int refinements, Error *error) {
    SCOPED_ARENA(arena);
    const int parts = CEIL_DIV(keys->count, PART_KEYS), rows = tile_rows(keys->dim);
    const int tiles = CEIL_DIV(keys->count, rows);
    const size_t sequences = (size_t)keys->sequences, tasks = sequences * parts;
    GreedyFit fit = {
        .math = host_of(backend)->math,
        .keys = keys,
        .index = index,
        .parts = parts,
        .tables = ARENA_NEW(&arena, ByteTable, sequences * CEIL_DIV(index->bits, 8)),
        .columns = ARENA_NEW(&arena, uint64_t, tasks * index->bits * PART_WORDS),
        .key_sums = ARENA_NEW(&arena, float, tasks * keys->dim),
        .sign_sums = ARENA_NEW(&arena, int, tasks * index->bits),
    };
    TRY(arena_check(&arena, error));
    memcpy(index->basis, directions, sequences * index->bits * index->dim * sizeof *directions);
    for (; fit.bit < index->bits; fit.bit++)
        for (int round = 0; round <= refinements; round++) {
            TRY(progress_report(backend->progress, STAGE_INDEX, (double)fit.bit / index->bits, error));
            split_keys(&fit);
        }
#pragma omp parallel for schedule(dynamic, 16) if (tasks > 2)
    for (size_t task = 0; task < sequences * tiles; task++) {
        _Alignas(64) float tile[TILE_FLOATS];
        const int sequence = (int)(task / tiles), start = (int)(task % tiles) * rows;
        const int count = MIN(rows, keys->count - start);
        widen_keys(fit.math, keys, sequence, start, count, tile);
        measure_errors(fit.math, index, sequence, keys->first + start, count, tile);
    }
    return STATUS_OK;
}
