// The reference for BinaryPC's fit, encoder and step, in plain loops. The keys K are approximated by H P, where the
// codes H hold only +1 and -1 and P is a basis. So q.k is close to (P q).h, which a step computes from the short codes
// alone. Codes are stored in the host format, [sequences, capacity, ceil(bits / 8)].
#include "engine/base/limits.h"
#include "engine/base/linalg.h"
#include "engine/base/numbers.h"
#include "engine/kernels/host/quantise.h"
#include "engine/kernels/host/rows.h"
#include "engine/kernels/lists.h"
#include "engine/kernels/reference/kernels.h"

static uint8_t *code_of(const BinaryIndex *index, int sequence, int key) {
    return (uint8_t *)index->codes + ((size_t)sequence * index->capacity + key) * CEIL_DIV(index->bits, 8);
}

static int sign_of(const uint8_t *code, int bit) {
    return code[bit / 8] >> bit % 8 & 1 ? -1 : 1;
}

int reference_sign(const BinaryIndex *index, int sequence, int key, int bit) {
    return sign_of(code_of(index, sequence, key), bit);
}

static void set_sign(uint8_t *code, int bit, int sign) {
    const unsigned mask = 1U << (unsigned)bit % 8;
    code[bit / 8] = (uint8_t)(sign < 0 ? code[bit / 8] | mask : code[bit / 8] & ~mask);
}

static float *basis_row(const BinaryIndex *index, int sequence, int bit) {
    return index->basis + ((size_t)sequence * index->bits + bit) * index->dim;
}

static void read_key(const KeyRange *keys, int sequence, int i, float *key) {
    dtype_to_float(keys->type, keys->rows, ((size_t)sequence * keys->pitch + i) * keys->dim, (size_t)keys->dim, key);
}

static void add_row(float *to, int factor, const float *row, int dim) {
    for (int d = 0; d < dim; d++) to[d] += (float)factor * row[d];
}

size_t reference_code_bytes(int sequences, int capacity, int bits) {
    return (size_t)sequences * capacity * CEIL_DIV(bits, 8);
}

Status reference_write_codes(Backend *backend, const BinaryIndex *index, const uint8_t *host, Error *error) {
    return backend->copy(backend, index->codes, host,
                         reference_code_bytes(index->sequences, index->capacity, index->bits), error);
}

Status reference_read_codes(Backend *backend, const BinaryIndex *index, uint8_t *host, Error *error) {
    return backend->copy(backend, host, index->codes,
                         reference_code_bytes(index->sequences, index->capacity, index->bits), error);
}

// Writes matrix * (key - center), from the arrays of all sequences.
static void transform_key(const KeyRange *keys, int sequence, int i, const float *center, const float *matrix,
                          float *to) {
    const size_t dim = (size_t)keys->dim;
    float key[MOST_DIM];
    read_key(keys, sequence, i, key);
    for (size_t row = 0; row < dim; row++) {
        double sum = 0;
        for (size_t d = 0; d < dim; d++)
            sum += ((double)key[d] - center[sequence * dim + d]) * matrix[(sequence * dim + row) * dim + d];
        to[row] = (float)sum;
    }
}

Status reference_transform_keys(Backend *backend, const KeyRange *keys, const float *center, const float *matrix,
                                float *to, Error *error) {
    (void)backend, (void)error;
    for (int sequence = 0; sequence < keys->sequences; sequence++)
        for (int i = 0; i < keys->count; i++)
            transform_key(keys, sequence, i, center, matrix, to + ((size_t)sequence * keys->count + i) * keys->dim);
    return STATUS_OK;
}

Status reference_key_moments(Backend *backend, const KeyRange *keys, const BinaryIndex *index,
                             const KeyMoments *moments, Error *error) {
    (void)backend, (void)error;
    const size_t dim = (size_t)keys->dim, bits = index ? (size_t)index->bits : 0;
    for (int sequence = 0; sequence < keys->sequences; sequence++) {
        memset(moments->key_sums + sequence * dim, 0, dim * sizeof(double));
        moments->squares[sequence] = 0;
        if (index) memset(moments->code_gram + sequence * bits * bits, 0, bits * bits * sizeof(double));
        if (index) memset(moments->code_cross + sequence * bits * dim, 0, bits * dim * sizeof(double));
        for (int i = 0; i < keys->count; i++) {
            float key[MOST_DIM];
            read_key(keys, sequence, i, key);
            for (size_t d = 0; d < dim; d++) moments->key_sums[sequence * dim + d] += key[d];
            moments->squares[sequence] += dot_floats(key, key, keys->dim);
            for (size_t bit = 0; bit < bits; bit++) {
                const uint8_t *code = code_of(index, sequence, keys->first + i);
                const double sign = sign_of(code, (int)bit);
                const size_t row = sequence * bits + bit;
                for (size_t other = 0; other < bits; other++)
                    moments->code_gram[row * bits + other] += sign * sign_of(code, (int)other);
                for (size_t d = 0; d < dim; d++) moments->code_cross[row * dim + d] += sign * key[d];
            }
        }
    }
    return STATUS_OK;
}

// u = sign(R v) and then v = u^T R / count.
static void split_keys(const KeyRange *keys, const BinaryIndex *index, int sequence, int bit, const float *rests) {
    float *v = basis_row(index, sequence, bit);
    double sum[MOST_DIM] = {0};
    for (int i = 0; i < keys->count; i++) {
        const float *rest = rests + (size_t)i * keys->dim;
        const int sign = dot_floats(rest, v, keys->dim) >= 0 ? 1 : -1;
        set_sign(code_of(index, sequence, keys->first + i), bit, sign);
        for (int d = 0; d < keys->dim; d++) sum[d] += sign * (double)rest[d];
    }
    for (int d = 0; d < keys->dim; d++) v[d] = (float)(sum[d] / keys->count);
}

Status reference_binary_fit(Backend *backend, const KeyRange *keys, const BinaryIndex *index, const float *directions,
                            int refinements, Error *error) {
    SCOPED_ARENA(arena);
    const size_t dim = (size_t)keys->dim;
    float *rests = ARENA_NEW(&arena, float, (keys->count * dim));
    TRY(arena_check(&arena, error));
    memcpy(index->basis, directions, (size_t)keys->sequences * index->bits * dim * sizeof *directions);
    for (int sequence = 0; sequence < keys->sequences; sequence++) {
        for (int i = 0; i < keys->count; i++) read_key(keys, sequence, i, rests + i * dim);
        for (int bit = 0; bit < index->bits; bit++) {
            TRY(progress_report(backend->progress, STAGE_INDEX,
                                (sequence + (double)bit / index->bits) / keys->sequences, error));
            for (int round = 0; round <= refinements; round++) split_keys(keys, index, sequence, bit, rests);
            for (int i = 0; i < keys->count; i++)
                add_row(rests + i * dim, -sign_of(code_of(index, sequence, keys->first + i), bit),
                        basis_row(index, sequence, bit), keys->dim);
        }
        for (int i = 0; i < keys->count; i++)
            store_error(index, sequence, keys->first + i,
                        (float)dot_floats(rests + i * dim, rests + i * dim, keys->dim));
    }
    return STATUS_OK;
}

// `rest` starts as the key and ends as what the code misses.
static void encode_key(const BinaryIndex *index, int sequence, uint8_t *code, float *rest, bool keep_code, int sweeps) {
    const int dim = index->dim;
    for (int bit = 0; bit < index->bits; bit++) {
        const float *row = basis_row(index, sequence, bit);
        if (!keep_code) set_sign(code, bit, dot_floats(rest, row, dim) >= 0 ? 1 : -1);
        add_row(rest, -sign_of(code, bit), row, dim);
    }
    for (int sweep = 0; sweep < sweeps; sweep++)
        for (int bit = 0; bit < index->bits; bit++) {
            const float *row = basis_row(index, sequence, bit);
            const int sign = sign_of(code, bit);
            if (sign * dot_floats(rest, row, dim) + dot_floats(row, row, dim) >= 0) continue;
            set_sign(code, bit, -sign);
            add_row(rest, 2 * sign, row, dim);
        }
}

static void write_error_bits(const BinaryIndex *index, int sequence, int key) {
    const int level = error_level(index, sequence, key);
    for (int i = 0; i < ERROR_BITS; i++)
        set_sign(code_of(index, sequence, key), index->bits - ERROR_BITS + i, level >> i & 1 ? 1 : -1);
}

Status reference_binary_encode(Backend *backend, const KeyRange *keys, const BinaryIndex *index, bool keep_codes,
                               int sweeps, Error *error) {
    (void)backend, (void)error;
    for (int sequence = 0; sequence < keys->sequences; sequence++)
        for (int i = 0; i < keys->count; i++) {
            float rest[MOST_DIM] = {0};
            if (index->whitening)
                transform_key(keys, sequence, i, index->center, index->whitening, rest);
            else
                read_key(keys, sequence, i, rest);
            encode_key(index, sequence, code_of(index, sequence, keys->first + i), rest, keep_codes, sweeps);
            store_error(index, sequence, keys->first + i, (float)dot_floats(rest, rest, keys->dim));
            if (index->error_steps) write_error_bits(index, sequence, keys->first + i);
        }
    return STATUS_OK;
}

// `projections` is scratch for [group, bits].
static void score_codes(const KvCache *cache, const BinaryIndex *index, const Decode *decode, int list,
                        float *projections, float *scores) {
    const ListOwner owner = list_owner(cache, decode->rule, list);
    const float *basis = index->scan_basis + (size_t)owner.sequence * index->bits * cache->dim;
    for (int h = 0; h < owner.heads; h++) {
        float q[MOST_DIM];
        dtype_to_float(cache->type, decode->q, query_place(cache, decode, owner.first_head + h), (size_t)cache->dim, q);
        for (int bit = 0; bit < index->bits; bit++)
            projections[h * index->bits + bit] = (float)dot_floats(q, basis + (size_t)bit * cache->dim, cache->dim);
    }
    quantise_projections(projections, owner.heads * index->bits);
    for (int key = decode->first; key < decode->end; key++)
        for (int h = 0; h < owner.heads; h++) {
            const uint8_t *code = code_of(index, owner.sequence, key);
            int score = 0;
            for (int bit = 0; bit < index->bits; bit++)
                score += sign_of(code, bit) * (int)projections[h * index->bits + bit];
            scores[key] = combine_score(decode->rule, h, scores[key], (float)score);
        }
}

Status reference_binary_step(Backend *backend, const KvCache *cache, const BinaryIndex *index, const Decode *decode,
                             ScanKernel kernel, Error *error) {
    (void)kernel;
    TRY(host_encode_new_keys(backend, cache, index, decode, error));
    SCOPED_ARENA(arena);
    const int lists = decode_lists(cache, decode->rule);
    float *scores = ARENA_NEW(&arena, float, (size_t)lists * cache->capacity);
    float *projections = ARENA_NEW(&arena, float, (size_t)cache->group * index->bits);
    TRY(arena_check(&arena, error));
    for (int list = 0; list < lists; list++)
        score_codes(cache, index, decode, list, projections, scores + (size_t)list * cache->capacity);
    host_mark(backend, "scan");
    return reference_select_top(backend, cache, decode, scores, error);
}
