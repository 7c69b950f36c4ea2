#include <string.h>

#include "engine/base/linalg.h"
#include "engine/base/numbers.h"
#include "engine/kernels/lists.h"
#include "engine/replay/attention.h"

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
        .streams = layer->batch * layer->kv_heads,
        .group = layer->heads / layer->kv_heads,
        .dim = layer->dim,
        .capacity = layer->keys,
        .scale = layer->scale,
        .softcap = layer->softcap,
    };
    const size_t size = (size_t)cache->streams * cache->capacity * cache_row_bytes(cache);
    TRY(place_array(backend, arena, layer->k, size, &cache->k, error));
    if (layer->v) return place_array(backend, arena, layer->v, size, &cache->v, error);
    // Keys stand in for missing values, in memory of their own so that a step reads as much as a real one.
    return duplicate_array(backend, arena, cache->k, size, &cache->v, error);
}

static Status place_queries(Backend *backend, Arena *arena, Scene *scene, Error *error) {
    const AttentionLayer *layer = scene->layer;
    const size_t row = cache_row_bytes(&scene->prompt.cache), heads = (size_t)layer->batch * layer->heads;
    scene->q_pitch = ROUND_UP(heads * row, QUERY_ALIGNMENT);
    char *host = ARENA_NEW(arena, char, scene->steps * scene->q_pitch);
    TRY(arena_check(arena, error));
    for (int step = 0; step < scene->steps; step++)
        for (size_t head = 0; head < heads; head++)
            memcpy(host + step * scene->q_pitch + head * row,
                   (const char *)layer->q + (head * layer->queries + scene->first_query + step) * row, row);
    const void *placed = NULL;
    TRY(place_array(backend, arena, host, scene->steps * scene->q_pitch, &placed, error));
    scene->q = placed;
    return STATUS_OK;
}

static Status widen_earlier_queries(Arena *arena, Scene *scene, Error *error) {
    const AttentionLayer *layer = scene->layer;
    Prompt *prompt = &scene->prompt;
    int end = scene->first_query;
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

Status scene_open(const LayerRun *run, CacheEntry **entry, Error *error) {
    const AttentionLayer *layer = &run->layer->attention;
    const int available = layer->queries - settings_int(run->settings, "skip-queries", 0);
    if (available < 1)
        return FAIL(error, STATUS_BAD_INPUT, "--skip-queries leaves none of the %d queries", layer->queries);
    const int steps = count_steps(run, available), last_layer = run->info->layer_numbers[run->info->layer_count - 1];
    const uint64_t key = key_with_number(key_with_number(key_with_text(0, run->backend->name), steps), available);
    TRY(cache_enter(run->cache, run->layer_entry, key, sizeof(Scene), entry, error));
    if ((*entry)->ready) return STATUS_OK;
    Scene *scene = (*entry)->value;
    *scene = (Scene){.layer = layer, .first_query = available - steps, .steps = steps};
    scene->prompt = (Prompt){
        .backend = run->backend,
        .kv_heads = layer->kv_heads,
        .count = layer->positions[scene->first_query],
        .total = layer->keys,
        .window = layer->window,
        .steps = steps,
        .layer = run->layer->number,
        .model_layers = MAX(run->info->model_layers, last_layer + 1),
    };
    TRY(place_cache(run->backend, layer, &(*entry)->arena, &scene->prompt.cache, error));
    TRY(place_queries(run->backend, &(*entry)->arena, scene, error));
    TRY(widen_earlier_queries(&(*entry)->arena, scene, error));
    (*entry)->ready = true;
    return STATUS_OK;
}

Query scene_query(const Scene *scene, int step) {
    const int position = scene->layer->positions[scene->first_query + step];
    return (Query){
        .q = scene->q + step * scene->q_pitch,
        .first = prompt_first_visible(&scene->prompt, position),
        .end = position + 1,
        .number = step,
    };
}

void scene_read_query(const Scene *scene, int step, int head, float *q) {
    const AttentionLayer *layer = scene->layer;
    const size_t row = (size_t)head * layer->queries + scene->first_query + step;
    dtype_to_float(layer->type, layer->q, row * layer->dim, (size_t)layer->dim, q);
}

double scene_probability(const Scene *scene, const float *q, int head, int key, float log_sum) {
    const KvCache *cache = &scene->prompt.cache;
    float k[MOST_DIM];
    dtype_to_float(cache->type, scene->layer->k, row_place(cache, head / cache->group, key), (size_t)cache->dim, k);
    return exp(logit_of(cache->scale, cache->softcap, dot_floats(q, k, cache->dim)) - log_sum);
}
