#include "engine/ops/decoder.h"

#include <math.h>

#include "engine/base/numbers.h"
#include "engine/methods/host_rows.h"

enum { CHECKED_ROWS = 4096 };

Status decoder_open(Decoder *decoder, const KeysieveLayer *layer, const char *const *params, Error *error) {
    const KeysieveShape shape = {
        .device = CURRENT_DEVICE,
        .dtype = layer->dtype,
        .heads = layer->heads,
        .kv_heads = layer->kv_heads,
        .dim = layer->dim,
        .slots = layer->batch,
        .max_keys = 1, // each prompt sets its own
        .layer = layer->layer,
        .layer_count = layer->layer_count,
        .window = layer->window,
        .scale = layer->scale,
        .softcap = layer->softcap,
    };
    return layer_open(&shape, params, &decoder->layer, error);
}

// The caller's `array` is [batch, heads, rows, dim].
static Status check_finite(const Prompt *prompt, const char *name, const void *array, int heads, int rows,
                           Error *error) {
    SCOPED_ARENA(arena);
    const size_t dim = (size_t)prompt->cache.dim;
    const size_t total = (size_t)cache_requests(&prompt->cache) * heads * rows;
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
    const Prompt *layer = &decoder->layer.prompt;
    Backend *backend = layer->backend;
    const KvCache *cache = &decoder->cache;
    const size_t row = cache_key_bytes(cache), size = keys * row;
    TRY(check_finite(layer, "k", k, cache->kv_heads, keys, error));
    TRY(check_finite(layer, "v", v, cache->kv_heads, keys, error));
    for (size_t sequence = 0; sequence < (size_t)cache->sequences; sequence++) {
        const size_t place = (sequence * cache->capacity + first) * row;
        TRY(backend->upload(backend, decoder->k + place, k + sequence * size, size, error));
        TRY(backend->upload(backend, decoder->v + place, v + sequence * size, size, error));
    }
    return STATUS_OK;
}

static Status allocate(Decoder *decoder, Error *error) {
    const Plan *plan = &decoder->plan;
    Backend *backend = plan->layer.backend;
    Arena *arena = &decoder->arena;
    KvCache *cache = &decoder->cache;
    *cache = plan->layer.cache;
    const size_t rows = cache->sequences * cache_key_bytes(cache);
    decoder->k = BACKEND_NEW(backend, arena, char, rows * cache->capacity);
    decoder->v = BACKEND_NEW(backend, arena, char, rows * cache->capacity);
    decoder->q = BACKEND_NEW(backend, arena, char, rows * cache->group);
    decoder->lengths = BACKEND_NEW(backend, arena, int32_t, plan->layer.slots);
    decoder->output = BACKEND_NEW(backend, arena, float, (size_t)cache->sequences * cache->group * cache->dim);
    cache_pack(cache, decoder->k, decoder->v);
    plan_allocate_index(plan, arena, &decoder->memory);
    plan_allocate_budgets(plan, arena, &decoder->memory);
    return arena_check(arena, error);
}

Status decoder_index(Decoder *decoder, const Prefill *prefill, Error *error) {
    if (prefill->keys < 1 || prefill->spare_keys < 0 || (int64_t)prefill->keys + prefill->spare_keys > MOST_KEYS ||
        prefill->query_count < 0 || prefill->query_count > prefill->keys)
        return FAIL(error, STATUS_BAD_INPUT,
                    "a prompt has from 1 to %d keys, room included, and no more queries than keys", MOST_KEYS);
    arena_free(&decoder->arena);
    decoder->memory = (PlanMemory){0};
    decoder->length = decoder->new_keys = 0;
    Prompt *layer = &decoder->layer.prompt;
    const Plan *plan = &decoder->plan;
    layer->cache.capacity = prefill->keys + prefill->spare_keys;
    TRY(plan_make(decoder->layer.method, layer, &decoder->plan, error));
    TRY(allocate(decoder, error));

    SCOPED_ARENA(scratch);
    const KvCache *cache = &decoder->cache;
    Requests requests = {
        .count = plan->layer.slots, .prompt_keys = prefill->keys, .total = share_base(plan, prefill->keys)};
    TRY(check_finite(layer, "queries", prefill->queries, cache->kv_heads * cache->group, prefill->query_count, error));
    TRY(read_earlier_queries(plan, prefill->queries, prefill->query_count, &scratch, &requests, error));
    TRY(copy_keys(decoder, prefill->k, prefill->v, 0, prefill->keys, error));
    TRY(plan_index(plan, cache, &decoder->memory, &requests, &decoder->arena, error));
    TRY(plan_allot(plan, cache, &decoder->memory, &requests, &decoder->arena, error));
    TRY(layer->backend->finish(layer->backend, error));
    decoder->length = decoder->fitted = prefill->keys;
    return STATUS_OK;
}

static Status check_indexed(const Decoder *decoder, Error *error) {
    return decoder->length ? STATUS_OK
                           : FAIL(error, STATUS_BAD_INPUT, "there is no prompt yet; call keysieve_index first");
}

Status decoder_append(Decoder *decoder, const void *k, const void *v, int keys, Error *error) {
    TRY(check_indexed(decoder, error));
    const int spare = decoder->cache.capacity - decoder->length;
    if (keys < 1 || keys > spare)
        return FAIL(error, STATUS_BAD_INPUT, "cannot append %d keys where there is room for %d", keys, spare);
    TRY(copy_keys(decoder, k, v, decoder->length, keys, error));
    decoder->length += keys;
    decoder->new_keys += keys;
    return STATUS_OK;
}

static Status refit_if_due(Decoder *decoder, Error *error) {
    const Plan *plan = &decoder->plan;
    const int interval = plan_refit_interval(plan, decoder->fitted), end = decoder->length - 1;
    if (interval == 0 || end - decoder->fitted < interval) return STATUS_OK;
    const Requests requests = {.count = plan->layer.slots};
    TRY(plan_refit(plan, &decoder->cache, &decoder->memory, &requests, end, error));
    decoder->fitted = end;
    decoder->new_keys = 1;
    return STATUS_OK;
}

Status decoder_step(Decoder *decoder, const void *q, float *output, Error *error) {
    TRY(check_indexed(decoder, error));
    TRY(refit_if_due(decoder, error));
    const KvCache *cache = &decoder->cache;
    Backend *backend = decoder->plan.layer.backend;
    const int heads = cache->kv_heads * cache->group;
    const Step step = {
        .requests = cache_requests(cache),
        .lengths = decoder->lengths,
        .new_keys = decoder->new_keys,
        .q = decoder->q,
        .q_stride = (int64_t)heads * cache->dim,
        .output = decoder->output,
        .output_type = DTYPE_F32,
    };
    const size_t elements = (size_t)(step.requests * step.q_stride);
    int32_t lengths[MOST_BATCH];
    for (int i = 0; i < step.requests; i++) lengths[i] = decoder->length;
    TRY(check_finite(&decoder->layer.prompt, "q", q, heads, 1, error));
    TRY(backend->upload(backend, decoder->q, q, elements * dtype_size(cache->type), error));
    TRY(backend->upload(backend, decoder->lengths, lengths, step.requests * sizeof *lengths, error));
    TRY(plan_step(&decoder->plan, cache, &decoder->memory, &step, error));
    decoder->new_keys = 0;
    return backend->download(backend, output, decoder->output, elements * sizeof *output, error);
}

void decoder_close(Decoder *decoder) {
    arena_free(&decoder->arena);
    layer_close(&decoder->layer);
}
