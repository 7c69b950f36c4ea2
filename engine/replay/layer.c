#include <string.h>

#include "engine/base/linalg.h"
#include "engine/base/numbers.h"
#include "engine/kernels/lists.h"
#include "engine/replay/attention.h"
#include "engine/replay/file_readers.h"

enum { DEFAULT_STEPS = 64, MOST_EARLIER = 1024, QUERY_ALIGNMENT = 256 };

static int count_steps(const LayerRun *run, int available) {
    const AttentionLayer *layer = &run->layer->attention;
    const int usual = run->info->queries > 0 ? run->info->queries : MAX(1, MIN(DEFAULT_STEPS, layer->keys / 2));
    const int steps = settings_int(run->settings, "queries", usual);
    return MIN(steps, available);
}

static Status place_cache(Backend *backend, const AttentionLayer *layer, Arena *arena, KvCache *cache, Error *error) {
    *cache = (KvCache){
        .type = layer->type,
        .sequences = layer->batch * layer->kv_heads,
        .group = layer->heads / layer->kv_heads,
        .dim = layer->dim,
        .capacity = layer->keys,
        .scale = layer->scale,
        .softcap = layer->softcap,
    };
    const size_t size = (size_t)cache->sequences * cache->capacity * cache_row_bytes(cache);
    TRY(place_array(backend, arena, layer->k, size, &cache->k, error));
    if (layer->v) return place_array(backend, arena, layer->v, size, &cache->v, error);
    // Keys stand in for missing values, in memory of their own so that a step reads as much as a real one.
    return duplicate_array(backend, arena, cache->k, size, &cache->v, error);
}

static Status place_queries(Backend *backend, Arena *arena, Replay *replay, Error *error) {
    const AttentionLayer *layer = replay->layer;
    const size_t row = cache_row_bytes(&replay->prompt.cache), heads = (size_t)layer->batch * layer->heads;
    replay->q_pitch = ROUND_UP(heads * row, QUERY_ALIGNMENT);
    char *host = ARENA_NEW(arena, char, replay->steps * replay->q_pitch);
    TRY(arena_check(arena, error));
    for (int step = 0; step < replay->steps; step++)
        for (size_t head = 0; head < heads; head++)
            memcpy(host + step * replay->q_pitch + head * row,
                   (const char *)layer->q + (head * layer->queries + replay->first_query + step) * row, row);
    const void *placed = NULL;
    TRY(place_array(backend, arena, host, replay->steps * replay->q_pitch, &placed, error));
    replay->q = placed;
    return STATUS_OK;
}

static Status widen_earlier_queries(Arena *arena, Replay *replay, Error *error) {
    const AttentionLayer *layer = replay->layer;
    Prompt *prompt = &replay->prompt;
    int end = replay->first_query;
    while (end > 0 && layer->positions[end - 1] >= prompt->count) end--;
    prompt->earlier = MIN(end, MOST_EARLIER);
    const int first = end - prompt->earlier;
    const size_t heads = (size_t)layer->batch * layer->heads, size = (size_t)prompt->earlier * layer->dim;
    float *q = ARENA_NEW(arena, float, (heads * size));
    TRY(arena_check(arena, error));
    for (size_t head = 0; head < heads; head++)
        dtype_to_float(layer->type, layer->q, (head * layer->queries + first) * layer->dim, size, q + head * size);
    prompt->earlier_q = q;
    prompt->earlier_positions = layer->positions + first;
    return STATUS_OK;
}

Status replay_open(const LayerRun *run, CacheEntry **entry, Error *error) {
    const AttentionLayer *layer = &run->layer->attention;
    const int available = layer->queries - settings_int(run->settings, "skip-queries", 0);
    if (available < 1)
        return FAIL(error, STATUS_BAD_INPUT, "--skip-queries leaves none of the %d queries", layer->queries);
    const int steps = count_steps(run, available), last_layer = run->info->layer_numbers[run->info->layer_count - 1];
    const uint64_t key = key_with_number(key_with_number(key_with_text(0, run->backend->name), steps), available);
    TRY(cache_enter(run->cache, run->layer_entry, key, sizeof(Replay), entry, error));
    if ((*entry)->ready) return STATUS_OK;
    Replay *replay = (*entry)->value;
    *replay = (Replay){.layer = layer, .first_query = available - steps, .steps = steps};
    replay->prompt = (Prompt){
        .backend = run->backend,
        .files = &FILE_READERS,
        .kv_heads = layer->kv_heads,
        .count = layer->positions[replay->first_query],
        .total = layer->keys,
        .window = layer->window,
        .steps = steps,
        .layer = run->layer->number,
        .model_layers = MAX(run->info->model_layers, last_layer + 1),
    };
    TRY(place_cache(run->backend, layer, &(*entry)->arena, &replay->prompt.cache, error));
    TRY(place_queries(run->backend, &(*entry)->arena, replay, error));
    TRY(widen_earlier_queries(&(*entry)->arena, replay, error));
    (*entry)->ready = true;
    return STATUS_OK;
}

Query replay_query(const Replay *replay, int step) {
    const int position = replay->layer->positions[replay->first_query + step];
    return (Query){
        .q = replay->q + step * replay->q_pitch,
        .first = prompt_first_visible(&replay->prompt, position),
        .end = position + 1,
        .number = step,
    };
}

void replay_read_query(const Replay *replay, int step, int head, float *q) {
    const AttentionLayer *layer = replay->layer;
    const size_t row = (size_t)head * layer->queries + replay->first_query + step;
    dtype_to_float(layer->type, layer->q, row * layer->dim, (size_t)layer->dim, q);
}

double replay_probability(const Replay *replay, const float *q, int head, int key, float log_sum) {
    const KvCache *cache = &replay->prompt.cache;
    float k[MOST_DIM];
    dtype_to_float(cache->type, replay->layer->k, row_place(cache, head / cache->group, key), (size_t)cache->dim, k);
    return exp(logit_of(cache->scale, cache->softcap, dot_floats(q, k, cache->dim)) - log_sum);
}
