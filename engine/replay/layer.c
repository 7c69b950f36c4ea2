#include "engine/replay/layer.h"

#include <string.h>

#include "engine/base/linalg.h"
#include "engine/base/numbers.h"
#include "engine/kernels/lists.h"
#include "engine/replay/file_readers.h"
#include "engine/replay/placement.h"

enum { DEFAULT_STEPS = 64, QUERY_ALIGNMENT = 256 };

static int count_steps(const LayerRun *run, int available) {
    const AttentionLayer *layer = &run->layer->attention;
    const int usual = run->info->queries > 0 ? run->info->queries : MAX(1, MIN(DEFAULT_STEPS, layer->keys / 2));
    const int steps = settings_int(run->settings, "queries", usual);
    return MIN(steps, available);
}

// Joins --short-keys to the workload's own padding.
static Status find_cohorts(int short_keys, Arena *arena, Replay *replay, Error *error) {
    const AttentionLayer *layer = replay->layer;
    if (short_keys > 0 && layer->batch == 1)
        return FAIL(error, STATUS_BAD_INPUT, "--short-keys needs a batch of several requests");
    if (short_keys > 0 && layer->keys - short_keys > replay->prompt_end)
        return FAIL(error, STATUS_BAD_INPUT, "--short-keys %d leaves out keys of the evaluated queries", short_keys);
    replay->first_keys = ARENA_NEW(arena, int32_t, layer->batch);
    replay->cohorts = ARENA_NEW(arena, Cohort, layer->batch);
    TRY(arena_check(arena, error));
    for (int request = 0; request < layer->batch; request++) {
        int first = layer->first_keys ? layer->first_keys[request] : 0;
        if (short_keys > 0 && request > 0) first = MAX(first, layer->keys - short_keys);
        replay->first_keys[request] = first;
        if (request == 0 || first != replay->first_keys[request - 1])
            replay->cohorts[replay->cohort_count++] = (Cohort){.row = request, .first_key = first};
        replay->cohorts[replay->cohort_count - 1].count++;
    }
    return STATUS_OK;
}

static Status place_queries(Backend *backend, Arena *arena, Replay *replay, Error *error) {
    const AttentionLayer *layer = replay->layer;
    const size_t row = cache_key_bytes(&replay->cache), heads = (size_t)layer->batch * layer->heads;
    replay->q_pitch = ROUND_UP(heads * row, QUERY_ALIGNMENT);
    char *host = ARENA_NEW(arena, char, replay->steps * replay->q_pitch);
    TRY(arena_check(arena, error));
    for (int step = 0; step < replay->steps; step++)
        for (size_t head = 0; head < heads; head++)
            memcpy(host + step * replay->q_pitch + head * row,
                   (const char *)layer->q + (head * layer->queries + replay->first_query + step) * row, row);
    return place_array(backend, arena, host, replay->steps * replay->q_pitch, (const void **)&replay->q, error);
}

static Status place_lengths(Backend *backend, Arena *arena, Replay *replay, Error *error) {
    const AttentionLayer *layer = replay->layer;
    const size_t batch = (size_t)layer->batch, count = batch * replay->steps;
    int32_t *lengths = ARENA_NEW(arena, int32_t, count);
    TRY(arena_check(arena, error));
    for (size_t i = 0; i < count; i++)
        lengths[i] = replay_end(replay, (int)(i / batch)) - replay->first_keys[i % batch];
    TRY(place_array(backend, arena, lengths, count * sizeof *lengths, (const void **)&replay->lengths, error));
    if (replay->cohort_count == 1 && replay->first_keys[0] == 0) return STATUS_OK;
    return place_array(backend, arena, replay->first_keys, batch * sizeof(int32_t),
                       (const void **)&replay->placed_first_keys, error);
}

static Prompt shape_of(const LayerRun *run, int steps) {
    const AttentionLayer *layer = &run->layer->attention;
    const int last_layer = run->info->layer_numbers[run->info->layer_count - 1];
    return (Prompt){
        .backend = run->backend,
        .files = &FILE_READERS,
        .cache = {.type = layer->type,
                  .sequences = layer->batch * layer->kv_heads,
                  .group = layer->heads / layer->kv_heads,
                  .dim = layer->dim,
                  .capacity = layer->keys,
                  .kv_heads = layer->kv_heads,
                  .value_dim = layer->value_dim,
                  .scale = layer->scale,
                  .softcap = layer->softcap},
        .window = layer->window,
        .steps = steps,
        .layer = run->layer->number,
        .model_layers = MAX(run->info->model_layers, last_layer + 1),
    };
}

Status replay_open(const LayerRun *run, CacheEntry **entry, Error *error) {
    const AttentionLayer *layer = &run->layer->attention;
    const int available = layer->queries - settings_int(run->settings, "skip-queries", 0);
    if (available < 1)
        return FAIL(error, STATUS_BAD_INPUT, "--skip-queries leaves none of the %d queries", layer->queries);
    const int steps = count_steps(run, available);
    const int short_keys = settings_int(run->settings, "short-keys", 0);
    const int page_keys = settings_int(run->settings, "cache-page", 0);
    uint64_t key = key_with_number(key_with_number(key_with_text(0, run->backend->name), steps), available);
    key = key_with_number(key_with_number(key, short_keys), page_keys);
    TRY(cache_enter(run->cache, run->layer_entry, key, sizeof(Replay), entry, error));
    if ((*entry)->ready) return STATUS_OK;

    Replay *replay = (*entry)->value;
    Arena *arena = &(*entry)->arena;
    *replay = (Replay){
        .layer = layer,
        .shape = shape_of(run, steps),
        .prompt_end = layer->positions[available - steps],
        .first_query = available - steps,
        .steps = steps,
    };
    replay->cache = replay->shape.cache;
    replay->shape.script = script_link_make(replay, run->scripts, arena);
    TRY(find_cohorts(short_keys, arena, replay, error));
    TRY(place_cache(run->backend, layer, page_keys, arena, &replay->cache, error));
    TRY(place_queries(run->backend, arena, replay, error));
    TRY(place_lengths(run->backend, arena, replay, error));
    if (layer->sink_logits)
        TRY(place_array(run->backend, arena, layer->sink_logits, layer->heads * sizeof(float),
                        (const void **)&replay->sink_logits, error));
    (*entry)->ready = true;
    return STATUS_OK;
}

Span replay_visible(const Replay *replay, int step, int request) {
    const int end = replay_end(replay, step), first = prompt_first_visible(&replay->shape, end - 1);
    return (Span){.start = MAX(first, replay->first_keys[request]), .end = end};
}

Step replay_step(const Replay *replay, int step) {
    const AttentionLayer *layer = replay->layer;
    return (Step){
        .requests = layer->batch,
        .lengths = replay->lengths + (size_t)step * layer->batch,
        .first_tokens = replay->placed_first_keys,
        .new_keys = 1,
        .number = step,
        .q = replay->q + step * replay->q_pitch,
        .q_stride = (int64_t)layer->heads * layer->dim,
        .sink_logits = replay->sink_logits,
        .output_type = DTYPE_F32,
    };
}

// If a request has no key before its first step, that step's key serves as its prompt.
Requests replay_requests(const Replay *replay, const Cohort *cohort) {
    return (Requests){
        .row = cohort->row,
        .slot = cohort->row,
        .count = cohort->count,
        .first_token = cohort->first_key,
        .prompt_keys = MAX(replay->prompt_end - cohort->first_key, 1),
        .total = replay->layer->keys - cohort->first_key,
    };
}

Status replay_add_queries(const Replay *replay, int most, Arena *arena, Requests *requests, Error *error) {
    const AttentionLayer *layer = replay->layer;
    int end = replay->first_query;
    while (end > 0 && layer->positions[end - 1] >= replay->prompt_end) end--;
    int first = MAX(end - most, 0);
    while (first < end && layer->positions[first] < requests->first_token) first++;
    const size_t heads = (size_t)requests->count * layer->heads, size = (size_t)(end - first) * layer->dim;
    float *q = ARENA_NEW(arena, float, (heads * size));
    int32_t *positions = ARENA_NEW(arena, int32_t, end - first);
    TRY(arena_check(arena, error));
    for (size_t head = 0; head < heads; head++) {
        const size_t row = ((size_t)requests->row * layer->heads + head) * layer->queries + first;
        dtype_to_float(layer->type, layer->q, row * layer->dim, size, q + head * size);
    }
    for (int i = first; i < end; i++) positions[i - first] = layer->positions[i] - requests->first_token;
    requests->earlier = end - first;
    requests->earlier_q = q;
    requests->earlier_positions = positions;
    return STATUS_OK;
}

KvCache replay_cohort_cache(const Replay *replay, const Cohort *cohort) {
    return cache_slice(&replay->cache, cohort->row, cohort->count, cohort->first_key);
}

Decode replay_decode(const Replay *replay, const Cohort *cohort, int step) {
    const Step inputs = replay_step(replay, step);
    const Span visible = replay_visible(replay, step, cohort->row);
    return (Decode){
        .q = (const char *)inputs.q + cohort->row * inputs.q_stride * dtype_size(replay->cache.type),
        .q_stride = inputs.q_stride,
        .first = visible.start - cohort->first_key,
        .end = visible.end - cohort->first_key,
        .sink_logits = inputs.sink_logits,
    };
}

void replay_read_query(const Replay *replay, int step, int head, float *q) {
    const AttentionLayer *layer = replay->layer;
    const size_t row = (size_t)head * layer->queries + replay->first_query + step;
    dtype_to_float(layer->type, layer->q, row * layer->dim, (size_t)layer->dim, q);
}

double replay_probability(const Replay *replay, const float *q, int head, int key, float log_sum) {
    const AttentionLayer *layer = replay->layer;
    const size_t row = (size_t)(head / replay->cache.group) * layer->keys + key;
    float k[MOST_DIM];
    dtype_to_float(layer->type, layer->k, row * layer->dim, (size_t)layer->dim, k);
    return exp(logit_of(layer->scale, layer->softcap, dot_floats(q, k, layer->dim)) - log_sum);
}
