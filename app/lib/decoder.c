#include "app/lib/decoder.h"

#include <math.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/methods/host_rows.h"
#include "engine/replay/catalog.h"
#include "engine/replay/file_readers.h"
#include "engine/workloads/formats/reading.h"

enum { CHECKED_ROWS = 4096 };

static Status check_layer(const KeysieveLayer *layer, Error *error) {
    if (layer->dtype < KEYSIEVE_FP32 || layer->dtype > KEYSIEVE_BF16)
        return FAIL(error, STATUS_BAD_INPUT, "the dtype %d is none of fp32, fp16 and bf16", layer->dtype);
    if (layer->batch < 1 || layer->heads < 1 || layer->kv_heads < 1 || layer->dim < 1 || layer->heads % layer->kv_heads)
        return FAIL(error, STATUS_BAD_INPUT, "batch, heads and dim must be positive, and heads a multiple of kv_heads");
    if (layer->layer < 0 || layer->layer == INT32_MAX || layer->window < 0 || !(layer->scale >= 0) ||
        !(layer->softcap >= 0) || isinf(layer->scale + layer->softcap))
        return FAIL(error, STATUS_BAD_INPUT, "layer, window, scale and softcap must be finite and not negative");
    return reading_check_limits(layer->batch, layer->heads, 1, 1, layer->dim, error);
}

static Status resolve(const char *const *params, Settings *resolved, Error *error) {
    Settings given = {0};
    for (; params && params[0]; params += 2) {
        if (!params[1]) return FAIL(error, STATUS_BAD_INPUT, "--%s needs a value", params[0]);
        TRY(settings_set(&given, params[0], params[1], error));
    }
    TRY(catalog_resolve(&given, KIND_ATTENTION, resolved, error));
    const ParamList rows = catalog_for(resolved, KIND_ATTENTION);
    for (Setting each = {0}; settings_next(&given, &each);) {
        const Param *row = catalog_find(&rows, each.name);
        const bool times_runs = row && row->stage == STAGE_MEASURE && strcmp(row->name, "backend") != 0;
        if (!row || row->stage == STAGE_WORKLOAD || times_runs)
            return FAIL(error, STATUS_BAD_INPUT, "--%s does not apply to %s", each.name,
                        settings_get(resolved, "method"));
    }
    return STATUS_OK;
}

Status decoder_open(Decoder *decoder, Engine *engine, const KeysieveLayer *layer, const char *const *params,
                    Error *error) {
    TRY(check_layer(layer, error));
    TRY(resolve(params, &decoder->settings, error));
    const bool stays_dense = layer->layer < settings_int(&decoder->settings, "dense-layers", 0);
    decoder->method = method_find(stays_dense ? "dense" : settings_get(&decoder->settings, "method"));
    decoder->prompt = (Prompt){
        .files = &FILE_READERS,
        .settings = &decoder->settings,
        .cache = {.type = (DType)layer->dtype,
                  .sequences = layer->batch * layer->kv_heads,
                  .group = layer->heads / layer->kv_heads,
                  .dim = layer->dim,
                  .scale = layer->scale > 0 ? layer->scale : (float)(1 / sqrt(layer->dim)),
                  .softcap = layer->softcap},
        .kv_heads = layer->kv_heads,
        .window = layer->window,
        .layer = layer->layer,
        .model_layers = MAX(layer->layer_count, layer->layer + 1),
    };
    return engine_backend(engine, settings_get(&decoder->settings, "backend"), &decoder->prompt.backend, error);
}

// The caller's `array` is [batch, heads, rows, dim]. One NaN among the keys would spoil a whole index, and the steps
// would still give finite outputs.
static Status check_finite(const Prompt *prompt, const char *name, const void *array, int heads, int rows,
                           Error *error) {
    SCOPED_ARENA(arena);
    const size_t dim = (size_t)prompt->cache.dim;
    const size_t total = (size_t)(prompt->cache.sequences / prompt->kv_heads) * heads * rows;
    float *values = ARENA_NEW(&arena, float, MIN(total, CHECKED_ROWS) * dim);
    TRY(arena_check(&arena, error));
    for (size_t first = 0; first < total; first += CHECKED_ROWS) {
        const size_t count = MIN(total - first, CHECKED_ROWS);
        TRY(download_rows(prompt, array, first * dim, count, values, error));
        for (size_t i = 0; i < count * dim; i++) {
            if (isfinite(values[i])) continue;
            const size_t row = first + i / dim;
            return FAIL(error, STATUS_BAD_INPUT, "%s is not finite at [%zu, %zu, %zu, %zu]", name, row / rows / heads,
                        row / rows % heads, row % rows, i % dim);
        }
    }
    return STATUS_OK;
}

static Status copy_keys(Decoder *decoder, const char *k, const char *v, int first, int keys, Error *error) {
    Backend *backend = decoder->prompt.backend;
    const KvCache *cache = &decoder->prompt.cache;
    const size_t row = cache_row_bytes(cache), size = keys * row;
    TRY(check_finite(&decoder->prompt, "k", k, decoder->prompt.kv_heads, keys, error));
    TRY(check_finite(&decoder->prompt, "v", v, decoder->prompt.kv_heads, keys, error));
    for (size_t sequence = 0; sequence < (size_t)cache->sequences; sequence++) {
        const size_t place = (sequence * cache->capacity + first) * row;
        TRY(backend->upload(backend, decoder->k + place, k + sequence * size, size, error));
        TRY(backend->upload(backend, decoder->v + place, v + sequence * size, size, error));
    }
    return STATUS_OK;
}

static Status copy_earlier_queries(Decoder *decoder, const Prefill *prefill, Error *error) {
    Prompt *prompt = &decoder->prompt;
    const size_t rows = (size_t)prompt->cache.sequences * prompt->cache.group * prefill->query_count;
    float *wide = ARENA_NEW(&decoder->arena, float, rows * prompt->cache.dim);
    int32_t *positions = ARENA_NEW(&decoder->arena, int32_t, prefill->query_count);
    TRY(arena_check(&decoder->arena, error));
    TRY(check_finite(prompt, "queries", prefill->queries, prompt->kv_heads * prompt->cache.group, prefill->query_count,
                     error));
    if (rows) TRY(download_rows(prompt, prefill->queries, 0, rows, wide, error));
    for (int i = 0; i < prefill->query_count; i++) positions[i] = prefill->keys - prefill->query_count + i;
    prompt->earlier = prefill->query_count;
    prompt->earlier_q = wide;
    prompt->earlier_positions = positions;
    return STATUS_OK;
}

Status decoder_index(Decoder *decoder, const Prefill *prefill, Error *error) {
    if (prefill->keys < 1 || prefill->room < 0 || (int64_t)prefill->keys + prefill->room > MOST_KEYS ||
        prefill->query_count < 0 || prefill->query_count > prefill->keys)
        return FAIL(error, STATUS_BAD_INPUT,
                    "a prompt has from 1 to %d keys, room included, and no more queries than keys", MOST_KEYS);
    decoder_close(decoder);
    Prompt *prompt = &decoder->prompt;
    KvCache *cache = &prompt->cache;
    cache->capacity = prefill->keys + prefill->room;
    prompt->count = prefill->keys;
    prompt->total = settings_is(prompt->settings, "budget", "100%") ? cache->capacity : prefill->keys;
    const size_t rows = cache->sequences * cache_row_bytes(cache);
    cache->k = decoder->k = BACKEND_NEW(prompt->backend, &decoder->arena, char, rows * cache->capacity);
    cache->v = decoder->v = BACKEND_NEW(prompt->backend, &decoder->arena, char, rows * cache->capacity);
    decoder->q = BACKEND_NEW(prompt->backend, &decoder->arena, char, rows * cache->group);
    TRY(copy_earlier_queries(decoder, prefill, error));
    TRY(copy_keys(decoder, prefill->k, prefill->v, 0, prefill->keys, error));
    const AttentionStages *stages = &decoder->method->attention;
    if (stages->index) TRY(stages->index(prompt, &decoder->arena, &decoder->index, error));
    TRY(method_plan(decoder->method, prompt, decoder->index, &decoder->arena, &decoder->plan, error));
    TRY(prompt->backend->finish(prompt->backend, error));
    decoder->length = prefill->keys;
    return STATUS_OK;
}

static Status check_indexed(const Decoder *decoder, Error *error) {
    return decoder->length ? STATUS_OK
                           : FAIL(error, STATUS_BAD_INPUT, "there is no prompt yet; call keysieve_index first");
}

Status decoder_append(Decoder *decoder, const void *k, const void *v, int keys, Error *error) {
    TRY(check_indexed(decoder, error));
    const Prompt *prompt = &decoder->prompt;
    const int room = prompt->cache.capacity - decoder->length;
    if (keys < 1 || keys > room)
        return FAIL(error, STATUS_BAD_INPUT, "cannot append %d keys where there is room for %d", keys, room);
    TRY(copy_keys(decoder, k, v, decoder->length, keys, error));
    const AttentionStages *stages = &decoder->method->attention;
    if (stages->append) TRY(stages->append(prompt, decoder->index, decoder->length, keys, error));
    decoder->length += keys;
    return prompt->backend->finish(prompt->backend, error);
}

Status decoder_step(Decoder *decoder, const void *q, float *output, Error *error) {
    TRY(check_indexed(decoder, error));
    const Prompt *prompt = &decoder->prompt;
    Backend *backend = prompt->backend;
    const size_t heads = (size_t)prompt->cache.sequences * prompt->cache.group;
    const Query query = {
        .q = decoder->q, .first = prompt_first_visible(prompt, decoder->length - 1), .end = decoder->length};
    TRY(check_finite(prompt, "q", q, prompt->kv_heads * prompt->cache.group, 1, error));
    TRY(backend->upload(backend, decoder->q, q, heads * cache_row_bytes(&prompt->cache), error));
    TRY(method_step(decoder->method, prompt, decoder->index, &decoder->plan, &query, error));
    return backend->download(backend, output, decoder->plan.decode.output, heads * prompt->cache.dim * sizeof(float),
                             error);
}

void decoder_close(Decoder *decoder) {
    arena_free(&decoder->arena);
    decoder->index = NULL;
    decoder->length = 0;
}
