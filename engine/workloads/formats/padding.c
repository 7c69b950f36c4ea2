#include "engine/workloads/formats/padding.h"

#include <stdio.h>
#include <string.h>

#include "engine/base/numbers.h"

typedef struct {
    const Mask *mask;
    AttentionLayer *layer;
    bool *is_real;  // [batch, keys]: some query sees the key
    int first, end; // the queries that are kept
} Padding;

Status padding_of_first_keys(const Tensor *tensor, const AttentionLayer *layer, Arena *arena, Mask *mask,
                             Error *error) {
    const int32_t *first_keys = NULL;
    bool *shown = ARENA_NEW(arena, bool, (size_t)layer->batch * layer->keys);
    TRY(arena_check(arena, error));
    TRY(tensor_read_integers(tensor, arena, &first_keys, error));
    for (int request = 0; request < layer->batch; request++) {
        const int first = first_keys[request];
        if (first < 0 || first >= layer->keys)
            return FAIL(error, STATUS_BAD_INPUT, "tensor '%s' holds %d at [%d], but keys run from 0 to %d",
                        tensor->name, first, request, layer->keys - 1);
        memset(shown + (size_t)request * layer->keys + first, true, (size_t)(layer->keys - first));
    }
    *mask = (Mask){.name = tensor->name, .batch = layer->batch, .rows = 1, .keys = layer->keys, .shown = shown};
    return STATUS_OK;
}

bool padding_explains_positions(const Mask *mask, const AttentionLayer *layer, const int32_t *positions) {
    const int prompt = layer->keys - layer->queries;
    for (int request = 0; request < layer->batch && prompt >= 0; request++)
        for (int key = 0, real = 0; key < layer->keys; key++) {
            if (!mask_shows(mask, request, layer->queries - 1, key)) continue;
            if (key >= prompt && positions[(size_t)request * layer->queries + key - prompt] != real) return false;
            real++;
        }
    return prompt >= 0;
}

// A mask with one row says nothing of where several queries stand.
static Status move_queries_back(const Mask *mask, AttentionLayer *layer, Arena *arena, Error *error) {
    if (mask->rows != layer->queries) return STATUS_OK;
    int distance = layer->positions[0];
    for (int request = 0; request < layer->batch; request++)
        for (int query = 0; query < layer->queries; query++) {
            int back = 0;
            while (back < distance && !mask_shows(mask, request, query, layer->positions[query] - back)) back++;
            distance = back;
        }
    int32_t *positions = ARENA_NEW(arena, int32_t, layer->queries);
    TRY(arena_check(arena, error));
    for (int query = 0; query < layer->queries; query++) positions[query] = layer->positions[query] - distance;
    layer->positions = positions;
    return STATUS_OK;
}

static const bool *real_keys(const Padding *padding, int request) {
    return padding->is_real + (size_t)request * padding->layer->keys;
}

static void find_real_keys(const Padding *padding) {
    const AttentionLayer *layer = padding->layer;
    for (int request = 0; request < layer->batch; request++)
        for (int query = padding->mask->rows > 1 ? 0 : layer->queries - 1; query < layer->queries; query++)
            for (int key = 0; key <= layer->positions[query]; key++)
                padding->is_real[(size_t)request * layer->keys + key] |= mask_shows(padding->mask, request, query, key);
}

static bool is_real_everywhere(const Padding *padding, int key) {
    for (int request = 0; request < padding->layer->batch; request++)
        if (!real_keys(padding, request)[key]) return false;
    return true;
}

// Keeps the last stretch of queries that no request's padding interrupts. A lone query is a decode step of every
// request, however long each is.
static Status choose_queries(Padding *padding, Error *error) {
    const int32_t *positions = padding->layer->positions;
    padding->end = padding->layer->queries;
    if (padding->end == 1) return STATUS_OK;
    while (padding->end > 0 && !is_real_everywhere(padding, positions[padding->end - 1])) padding->end--;
    if (padding->end == 0)
        return mask_refuse(padding->mask->name,
                           "makes every query padding in some request: pad on the left, or give 'positions'", error);
    int hidden = positions[padding->end - 1];
    while (hidden >= 0 && is_real_everywhere(padding, hidden)) hidden--;
    while (positions[padding->first] <= hidden) padding->first++;
    return STATUS_OK;
}

// The real keys that a kept query does not see must be just those before one window.
static Status find_window(const Padding *padding, Error *error) {
    AttentionLayer *layer = padding->layer;
    const bool is_stated = layer->window > 0; // and then hides what lies before it, whatever the mask says
    for (int is_checking = is_stated; is_checking <= 1 && padding->mask->rows > 1; is_checking++)
        for (int row = 0; row < layer->batch * (padding->end - padding->first); row++) {
            const int request = row % layer->batch, query = padding->first + row / layer->batch,
                      position = layer->positions[query];
            int key = position;
            while (key >= 0 && mask_shows(padding->mask, request, query, key) == real_keys(padding, request)[key])
                key--;
            if (key < 0) continue;
            if (!is_checking) layer->window = MAX(layer->window, position - key);
            bool is_window = layer->window > 0 && position - key >= layer->window;
            for (key = position - layer->window; key >= 0 && is_window && !is_stated; key--)
                is_window = !mask_shows(padding->mask, request, query, key);
            if (is_checking && !is_window)
                return mask_refuse(padding->mask->name, "hides keys that are neither padding nor outside one window",
                                   error);
        }
    return STATUS_OK;
}

// `rows` is [heads, queries], of `size` bytes each.
static const void *keep_rows(const Padding *padding, const void *rows, size_t size, Arena *arena) {
    const size_t heads = (size_t)padding->layer->batch * padding->layer->heads,
                 kept = (size_t)(padding->end - padding->first);
    char *copy = rows ? ARENA_NEW(arena, char, (heads * kept * size)) : NULL;
    for (size_t head = 0; copy && head < heads; head++)
        memcpy(copy + head * kept * size, (const char *)rows + (head * padding->layer->queries + padding->first) * size,
               kept * size);
    return copy;
}

// Within the first `end` rows of each KV head, puts the padding first. Both kinds of row keep their order.
static const void *move_rows(const Padding *padding, const int32_t *first_keys, int end, const void *rows, size_t size,
                             Arena *arena) {
    const AttentionLayer *layer = padding->layer;
    const size_t streams = (size_t)layer->batch * layer->kv_heads, keys = (size_t)layer->keys;
    char *copy = rows ? ARENA_NEW(arena, char, (streams * keys * size)) : NULL;
    for (size_t stream = 0; copy && stream < streams; stream++) {
        const int request = (int)(stream / layer->kv_heads);
        int next[] = {0, first_keys[request]};
        for (int key = 0; key < layer->keys; key++) {
            const int place = key < end ? next[real_keys(padding, request)[key]]++ : key;
            memcpy(copy + (stream * keys + place) * size, (const char *)rows + (stream * keys + key) * size, size);
        }
    }
    return copy;
}

static Status set_first_keys(const Padding *padding, Arena *arena, bool *is_moved, Error *error) {
    AttentionLayer *layer = padding->layer;
    const int end = layer->positions[padding->end - 1] + 1;
    const int earliest = layer->window ? MAX(0, layer->positions[padding->first] + 1 - layer->window) : 0;
    int32_t *first_keys = ARENA_NEW(arena, int32_t, layer->batch);
    TRY(arena_check(arena, error));
    for (int request = 0; request < layer->batch; request++) {
        for (int key = 0; key < end; key++) {
            if (real_keys(padding, request)[key]) continue;
            *is_moved |= key != first_keys[request]++;
            if (key >= earliest) layer->first_keys = first_keys;
        }
        if (first_keys[request] == end) return mask_refuse(padding->mask->name, "hides every key of a request", error);
    }
    *is_moved &= layer->first_keys != NULL;
    if (!*is_moved) return STATUS_OK;
    if ((layer->window && layer->window < end) || layer->needle_count)
        return mask_refuse(
            padding->mask->name,
            "has padding after a request's first key, which does not go with a window or needles: pad on the left",
            error);
    layer->k = move_rows(padding, first_keys, end, layer->k, layer->dim * dtype_size(layer->type), arena);
    layer->v = move_rows(padding, first_keys, end, layer->v, layer->value_dim * dtype_size(layer->type), arena);
    return arena_check(arena, error);
}

Status padding_apply(const Mask *mask, bool has_positions, Layer *loaded, Error *error) {
    SCOPED_ARENA(scratch);
    AttentionLayer *layer = &loaded->attention;
    Padding padding = {
        .mask = mask, .layer = layer, .is_real = ARENA_NEW(&scratch, bool, (size_t)layer->batch * layer->keys)};
    TRY(arena_check(&scratch, error));
    if (!has_positions) TRY(move_queries_back(mask, layer, &loaded->arena, error));
    find_real_keys(&padding);
    TRY(choose_queries(&padding, error));
    TRY(find_window(&padding, error));
    bool is_moved = false;
    TRY(set_first_keys(&padding, &loaded->arena, &is_moved, error));
    if (is_moved)
        snprintf(loaded->note, sizeof loaded->note,
                 "padding was moved before each request's keys, and key numbers count it there");
    const int dropped = layer->queries - (padding.end - padding.first);
    if (!dropped) return STATUS_OK;
    const size_t used = strlen(loaded->note);
    snprintf(loaded->note + used, sizeof loaded->note - used,
             "%s%d of the %d queries are left out, since they lie among some request's padding", used ? "; " : "",
             dropped, layer->queries);
    layer->q = keep_rows(&padding, layer->q, layer->dim * dtype_size(layer->type), &loaded->arena);
    layer->output = keep_rows(&padding, layer->output, layer->value_dim * sizeof(float), &loaded->arena);
    layer->positions += padding.first;
    layer->queries -= dropped;
    return arena_check(&loaded->arena, error);
}
