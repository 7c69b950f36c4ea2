// Spotlight: each query head has a trained hash, y = x + silu(x W1 + b1) and code = sign(y + y W2 + b2), that its
// queries and keys share. Keys are ranked by the bits on which they agree with the query.
#include "engine/base/numbers.h"
#include "engine/kernels/cpu/cpu.h"
#include "engine/methods/files.h"
#include "engine/methods/host_rows.h"
#include "engine/methods/registry.h"

enum { HASHED_ROWS = 8 };

static const Param PARAMS[] = {
    {"hash-weights", PARAM_PATH, STAGE_INDEX, NULL, .tensors = "w1|w2|b1|b2",
     .help = "a file from 'keysieve train-spotlight'"},
    {0},
};

// Its arrays are in host memory.
typedef struct {
    const Primitives *math;
    int heads, dim, words;          // heads of one request; words of one code
    float *matrices[2], *biases[2]; // [heads, dim, dim] and [heads, dim]
    uint64_t *codes;                // [sequences * group, capacity, words]
} SpotlightIndex;

// The buffers of one step.
typedef struct {
    float *q;                      // host [sequences * group, dim]
    float *scores, *placed_scores; // [sequences * group, capacity], on the host and on the back end
} ScoreBuffers;

static void apply_layer(const SpotlightIndex *index, int head, int layer, const float *rows, int count, float *to) {
    const size_t dim = (size_t)index->dim;
    for (int i = 0; i < count; i++) memcpy(to + i * dim, index->biases[layer] + head * dim, dim * sizeof *to);
    index->math->accumulate(rows, index->dim, index->matrices[layer] + head * dim * dim, index->dim, index->dim, to,
                            count);
}

// Hashes at most HASHED_ROWS rows.
static void hash_rows(const SpotlightIndex *index, int head, const float *rows, int count, uint64_t *codes) {
    float y[HASHED_ROWS * MOST_DIM], z[HASHED_ROWS * MOST_DIM];
    apply_layer(index, head % index->heads, 0, rows, count, y);
    for (int i = 0; i < count * index->dim; i++) y[i] = rows[i] + y[i] / (1 + expf(-y[i]));
    apply_layer(index, head % index->heads, 1, y, count, z);
    memset(codes, 0, (size_t)count * index->words * sizeof *codes);
    for (int i = 0; i < count; i++)
        for (int d = 0; d < index->dim; d++)
            codes[i * index->words + d / 64] |= (uint64_t)(y[i * index->dim + d] + z[i * index->dim + d] < 0) << d % 64;
}

static Status append(const Prompt *prompt, void *built, int first, int count, Error *error) {
    SCOPED_ARENA(arena);
    const SpotlightIndex *index = built;
    const KvCache *cache = &prompt->cache;
    float *keys = ARENA_NEW(&arena, float, (size_t)count * cache->dim);
    KeyRange range;
    TRY(arena_check(&arena, error));
    TRY(prompt_keys(prompt, first, count, &arena, &range, error));
    for (int sequence = 0; sequence < cache->sequences; sequence++) {
        TRY(download_keys(prompt, &range, sequence, keys, error));
        for (int head = sequence * cache->group; head < (sequence + 1) * cache->group; head++) {
#pragma omp parallel for if (count > HASHED_ROWS)
            for (int i = 0; i < count; i += HASHED_ROWS)
                hash_rows(index, head, keys + (size_t)i * cache->dim, MIN(HASHED_ROWS, count - i),
                          index->codes + ((size_t)head * cache->capacity + first + i) * index->words);
        }
    }
    return STATUS_OK;
}

static Status read_weights(const FileReaders *files, const char *path, int layer, Arena *arena, SpotlightIndex *index,
                           Error *error) {
    static const char *const NAMES[] = {"w1", "w2", "b1", "b2"};
    SCOPED_TENSOR_SET(set);
    TRY(files->open_tensors(&set, path, error));
    for (int i = 0; i < COUNT_OF(NAMES); i++) {
        const Tensor *tensor = find_layer_tensor(&set, layer, NAMES[i]);
        if (!tensor) return FAIL(error, STATUS_BAD_INPUT, "%s has no tensor layers.%d.%s", path, layer, NAMES[i]);
        if (!TENSOR_FITS(tensor, index->heads, i < 2 ? index->dim : 1, index->dim))
            return FAIL(error, STATUS_BAD_INPUT, "%s of %s is %s, but the workload has %d heads of dimension %d",
                        tensor->name, path, tensor_shape_text(tensor).text, index->heads, index->dim);
        const void *floats = NULL;
        float *kept = (i < 2 ? index->matrices : index->biases)[i % 2] =
            ARENA_NEW(arena, float, (size_t)tensor_count(tensor));
        TRY(arena_check(arena, error));
        TRY(tensor_read_floats(tensor, DTYPE_F32, &set.arena, &floats, error));
        memcpy(kept, floats, (size_t)tensor_count(tensor) * sizeof *kept);
    }
    return STATUS_OK;
}

static size_t code_words(const KvCache *cache) {
    return (size_t)cache->sequences * cache->group * cache->capacity * CEIL_DIV(cache->dim, 64);
}

static Status describe(const Prompt *largest, Needs *needs, Error *error) {
    (void)error;
    needs->rule = GROUP_HEAD;
    needs->bytes_per_key =
        (double)(code_words(&largest->cache) * sizeof(uint64_t)) / largest->slots / largest->cache.capacity;
    return STATUS_OK;
}

static Status build_index(const Prompt *prompt, Arena *arena, void **built, Error *error) {
    const KvCache *cache = &prompt->cache;
    const char *path = settings_get(prompt->settings, "hash-weights");
    if (!path)
        return FAIL(error, STATUS_BAD_INPUT,
                    "--method spotlight needs --hash-weights FILE, which 'keysieve train-spotlight' writes");
    SpotlightIndex *index = *built = ARENA_NEW(arena, SpotlightIndex, 1);
    uint64_t *codes = ARENA_NEW(arena, uint64_t, code_words(cache));
    TRY(arena_check(arena, error));
    *index = (SpotlightIndex){.math = cpu_primitives(),
                              .heads = prompt->cache.kv_heads * cache->group,
                              .dim = cache->dim,
                              .words = CEIL_DIV(cache->dim, 64),
                              .codes = codes};
    TRY(read_weights(prompt->files, path, prompt->layer, arena, index, error));
    return append(prompt, index, 0, prompt->count, error);
}

static Status make_plan(const Prompt *prompt, const void *index, const Needs *needs, Arena *arena, Allotment *allotment,
                        Error *error) {
    (void)index, (void)needs;
    const KvCache *cache = &prompt->cache;
    const size_t heads = (size_t)cache->sequences * cache->group, size = heads * cache->capacity;
    ScoreBuffers *buffers = allotment->state = ARENA_NEW(arena, ScoreBuffers, 1);
    const ScoreBuffers made = {ARENA_NEW(arena, float, heads * cache->dim), ARENA_NEW(arena, float, size),
                               BACKEND_NEW(prompt->backend, arena, float, size)};
    TRY(arena_check(arena, error));
    *buffers = made;
    return STATUS_OK;
}

static Status step(const Prompt *prompt, const void *built, const Allotment *allotment, const Decode *decode,
                   int number, Error *error) {
    (void)number;
    Backend *backend = prompt->backend;
    const SpotlightIndex *index = built;
    const ScoreBuffers *buffers = allotment->state;
    const size_t heads = (size_t)prompt->cache.sequences * prompt->cache.group,
                 capacity = (size_t)prompt->cache.capacity;
    TRY(download_rows(prompt, decode->q, 0, heads, buffers->q, error));
#pragma omp parallel for
    for (size_t head = 0; head < heads; head++) {
        uint64_t query[MOST_DIM / 64];
        hash_rows(index, (int)head, buffers->q + head * index->dim, 1, query);
        for (size_t row = head * capacity + decode->first; row < head * capacity + decode->end; row++) {
            int agreeing = index->dim;
            for (int word = 0; word < index->words; word++)
                agreeing -= __builtin_popcountll(query[word] ^ index->codes[row * index->words + word]);
            buffers->scores[row] = (float)agreeing;
        }
    }
    TRY(backend->upload(backend, buffers->placed_scores, buffers->scores, heads * capacity * sizeof(float), error));
    return backend->attention->select_top(backend, &prompt->cache, decode, buffers->placed_scores, error);
}

static Status diagnose(const Prompt *prompt, const void *index, int end, Result *result, Error *error) {
    (void)index, (void)end, (void)error;
    values_set(&result->metrics, "index_bytes", (double)(code_words(&prompt->cache) * sizeof(uint64_t)));
    return STATUS_OK;
}

const Method SPOTLIGHT_METHOD = {
    .name = "spotlight",
    .kind = KIND_ATTENTION,
    .revision = 1,
    .params = {BUDGET_PARAMS, PARAMS, FORCED_PARAMS},
    .untuned = true,
    .departure = "the hash is trained on the user's captures, not on the paper's corpus",
    .attention = {.describe = describe,
                  .index = build_index,
                  .append = append,
                  .plan = make_plan,
                  .step = step,
                  .diagnose = diagnose},
};
