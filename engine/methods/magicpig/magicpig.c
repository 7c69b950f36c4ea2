// MagicPIG: SimHash tables sample a key that meets the query in two or more of them. With p = (1 - angle / pi)^bits
// that happens with probability u = 1 - (1 - p)^tables - tables p (1 - p)^(tables - 1), and lowering the key's logit by
// ln(u) makes up for the keys that were not sampled. Keys are hashed less their mean.
#include "engine/methods/magicpig/magicpig.h"

#include "engine/base/linalg.h"
#include "engine/base/numbers.h"
#include "engine/kernels/cpu/cpu.h"
#include "engine/methods/directions.h"
#include "engine/methods/host_rows.h"
#include "engine/methods/registry.h"

enum { SINK = 4, RECENT = 64, MOST_TABLES = 512, MOST_TABLE_BITS = 16, HASHED_ROWS = 4 };

static const double LEAST_PROBABILITY = 1e-4;

static const Param PARAMS[] = {
    {"tables", PARAM_COUNT, STAGE_INDEX, "150", 2, MOST_TABLES, NULL, "25|50|75|100|150|200|300", "tables",
     "hash tables; more of them sample more keys"},
    {"table-bits", PARAM_COUNT, STAGE_INDEX, "10", 1, MOST_TABLE_BITS, NULL, "6|7|8|9|10|11|12", "bits",
     "sign bits of each table; more of them sample fewer keys"},
    {0},
};

// Its arrays are in host memory.
typedef struct {
    const Primitives *math;
    int tables, bits, dim;
    float *directions; // [tables, bits, dim]
    float *keys;       // [sequences, prompt, dim], centered
    uint16_t *buckets; // [sequences, prompt, tables]
} SimHashIndex;

// The buffers of one step.
typedef struct {
    float *q;                  // host [heads, dim]
    int32_t *lists;            // host [heads, capacity]
    float *bias, *placed_bias; // the same, on the host and on the back end
} SampleBuffers;

double magicpig_probability(double cosine, int tables, int bits) {
    const double p = pow(1 - acos(fmax(fmin(cosine, 1), -1)) / M_PI, bits);
    return 1 - pow(1 - p, tables) - tables * p * pow(1 - p, tables - 1);
}

// Hashes at most HASHED_ROWS rows.
static void hash_rows(const SimHashIndex *index, const float *rows, int count, uint16_t *buckets) {
    const int planes = index->tables * index->bits;
    float products[HASHED_ROWS * MOST_TABLES * MOST_TABLE_BITS];
    index->math->multiply(rows, count, index->directions, planes, index->dim, products, planes);
    for (int i = 0; i < count * index->tables; i++) {
        buckets[i] = 0;
        for (int bit = 0; bit < index->bits; bit++)
            buckets[i] |= (uint16_t)((products[i * index->bits + bit] < 0) << bit);
    }
}

static void center_keys(float *keys, size_t count, size_t dim) {
    double sum[MOST_DIM] = {0};
    for (size_t key = 0; key < count; key++)
        for (size_t d = 0; d < dim; d++) sum[d] += keys[key * dim + d];
    for (size_t key = 0; key < count; key++)
        for (size_t d = 0; d < dim; d++) keys[key * dim + d] -= (float)(sum[d] / (double)count);
}

static Status describe(const Prompt *largest, Needs *needs, Error *error) {
    (void)error;
    const int heads = largest->cache.kv_heads * largest->cache.group;
    const int tables = settings_int(largest->settings, "tables", 2);
    const int buckets = 1 << settings_int(largest->settings, "table-bits", 1);
    needs->rule = GROUP_HEAD;
    needs->list_length = largest->cache.capacity;
    // Real tables are read a bucket at a time, and a bucket of average size holds this share of the keys' numbers.
    needs->bytes_per_key = (double)(sizeof(int32_t) * heads * tables) / buckets;
    return STATUS_OK;
}

static Status build_index(const Prompt *prompt, Arena *arena, void **built, Error *error) {
    const KvCache *cache = &prompt->cache;
    const int tables = settings_int(prompt->settings, "tables", 2);
    const int bits = settings_int(prompt->settings, "table-bits", 1);
    const size_t dim = (size_t)cache->dim, count = (size_t)prompt->count, rows = cache->sequences * count;
    SimHashIndex *index = *built = ARENA_NEW(arena, SimHashIndex, 1);
    const SimHashIndex made = {
        .math = cpu_primitives(),
        .tables = tables,
        .bits = bits,
        .dim = cache->dim,
        .directions = ARENA_NEW(arena, float, (dim * tables * bits)),
        .keys = ARENA_NEW(arena, float, (rows * dim)),
        .buckets = ARENA_NEW(arena, uint16_t, rows * tables),
    };
    TRY(arena_check(arena, error));
    *index = made;
    for (int i = 0; i < tables * bits; i++)
        draw_direction(settings_int(prompt->settings, "fit-seed", 0), i / bits, i % bits, cache->dim,
                       index->directions + i * dim);
    SCOPED_ARENA(scratch);
    KeyRange range;
    TRY(prompt_keys(prompt, 0, prompt->count, &scratch, &range, error));
    for (int sequence = 0; sequence < cache->sequences; sequence++) {
        TRY(progress_report(prompt->backend->progress, STAGE_INDEX, (double)sequence / cache->sequences, error));
        float *keys = index->keys + sequence * count * dim;
        TRY(download_keys(prompt, &range, sequence, keys, error));
        center_keys(keys, count, dim);
#pragma omp parallel for
        for (size_t key = 0; key < count; key += HASHED_ROWS)
            hash_rows(index, keys + key * dim, (int)MIN(HASHED_ROWS, count - key),
                      index->buckets + (sequence * count + key) * tables);
    }
    return STATUS_OK;
}

static Status make_plan(const Prompt *prompt, const void *built, const Needs *needs, Arena *arena, Allotment *allotment,
                        Error *error) {
    const SimHashIndex *index = built;
    const size_t heads = (size_t)prompt->cache.sequences * prompt->cache.group, size = heads * prompt->cache.capacity;
    allotment->budget.keys = needs->list_length;
    SampleBuffers *buffers = allotment->state = ARENA_NEW(arena, SampleBuffers, 1);
    const SampleBuffers made = {ARENA_NEW(arena, float, heads * index->dim), ARENA_NEW(arena, int32_t, size),
                                ARENA_NEW(arena, float, size), BACKEND_NEW(prompt->backend, arena, float, size)};
    TRY(arena_check(arena, error));
    *buffers = made;
    return STATUS_OK;
}

// Says whether the key in `row` of the index is sampled, and if so what its logit gains.
static bool sample_key(const SimHashIndex *index, const float *q, const uint16_t *buckets, size_t row, float *bias) {
    const uint16_t *own = index->buckets + row * index->tables;
    int meetings = 0;
#pragma omp simd reduction(+ : meetings)
    for (int table = 0; table < index->tables; table++) meetings += own[table] == buckets[table];
    if (meetings < 2) return false;
    const float *key = index->keys + row * index->dim;
    const double norms = sqrt(dot_floats(q, q, index->dim) * dot_floats(key, key, index->dim));
    const double cosine = norms > 0 ? dot_floats(q, key, index->dim) / norms : 0;
    *bias = (float)-log(magicpig_probability(cosine, index->tables, index->bits) + LEAST_PROBABILITY);
    return true;
}

static void sample_head(const Prompt *prompt, const SimHashIndex *index, const SampleBuffers *buffers,
                        const Decode *decode, int head) {
    const float *q = buffers->q + (size_t)head * index->dim;
    int32_t *list = buffers->lists + (size_t)head * decode->budget;
    float *bias = buffers->bias + (size_t)head * decode->budget;
    uint16_t buckets[MOST_TABLES] = {0};
    hash_rows(index, q, 1, buckets);
    int count = 0;
    for (int key = decode->first; key < decode->end; key++) {
        const bool always = key < SINK || key >= prompt->count - RECENT;
        bias[count] = 0;
        if (always ||
            sample_key(index, q, buckets, (size_t)(head / prompt->cache.group) * prompt->count + key, &bias[count]))
            list[count++] = key;
    }
    while (count < decode->budget) list[count++] = -1;
}

static Status step(const Prompt *prompt, const void *index, const Allotment *allotment, const Decode *decode,
                   int number, Error *error) {
    (void)number;
    Backend *backend = prompt->backend;
    const SampleBuffers *buffers = allotment->state;
    const int heads = prompt->cache.sequences * prompt->cache.group;
    const size_t size = (size_t)heads * decode->budget;
    TRY(download_rows(prompt, decode->q, 0, (size_t)heads, buffers->q, error));
#pragma omp parallel for
    for (int head = 0; head < heads; head++) sample_head(prompt, index, buffers, decode, head);
    TRY(backend->upload(backend, decode->indices, buffers->lists, size * sizeof(int32_t), error));
    TRY(backend->upload(backend, buffers->placed_bias, buffers->bias, size * sizeof(float), error));
    return backend->attention->attend_listed(backend, &prompt->cache, decode, buffers->placed_bias, error);
}

static Status diagnose(const Prompt *prompt, const void *index, int end, Result *result, Error *error) {
    (void)end, (void)error;
    const size_t entries = (size_t)prompt->cache.sequences * prompt->count * ((const SimHashIndex *)index)->tables;
    values_set(&result->metrics, "index_bytes", (double)(entries * sizeof(uint16_t)));
    return STATUS_OK;
}

const Method MAGICPIG_METHOD = {
    .name = "magicpig",
    .kind = KIND_ATTENTION,
    .revision = 1,
    .params = {PARAMS, SEED_PARAMS},
    .untuned = true,
    .departure = "every key's buckets are compared with the query's; bytes_read counts table look-ups instead; "
                 "its authors keep layers 0, 16, 32 and so on dense, and here only those under --dense-layers are",
    .attention = {.describe = describe,
                  .index = build_index,
                  .plan = make_plan,
                  .step = step,
                  .diagnose = diagnose,
                  .unbudgeted = true,
                  .biased = true},
};
