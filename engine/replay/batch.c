#include "engine/replay/batch.h"

#include <string.h>

#include "engine/base/numbers.h"

IndexerChunk batch_chunk(const IndexerChunk *first, int step, int top_k) {
    IndexerChunk chunk = *first;
    const ptrdiff_t rows = (ptrdiff_t)step * chunk.rows;
    chunk.top_k = top_k;
    chunk.q = (const char *)chunk.q + rows * chunk.heads * chunk.dim * (ptrdiff_t)dtype_size(chunk.type);
    chunk.weights += rows * chunk.heads;
    chunk.ks += rows;
    chunk.ke += rows;
    return chunk;
}

// Rows go request by request in prefill, and step by step in decode. The requests' keys lie end to end.
static Status gather_rows(const IndexerLayer *layer, int queries, bool decode, Arena *arena, IndexerChunk *chunk,
                          Error *error) {
    const size_t rows = (size_t)layer->batch * queries, heads = (size_t)layer->heads;
    const size_t size = heads * layer->dim * dtype_size(layer->type);
    char *q = ARENA_NEW(arena, char, (rows * size));
    float *weights = ARENA_NEW(arena, float, (rows * heads));
    int32_t *ks = ARENA_NEW(arena, int32_t, rows), *ke = ARENA_NEW(arena, int32_t, rows);
    TRY(arena_check(arena, error));
    int64_t pairs = 0;
    for (int request = 0; request < layer->batch; request++)
        for (int i = 0; i < queries; i++) {
            const size_t from = (size_t)(request + 1) * layer->queries - queries + i;
            const size_t to = decode ? (size_t)i * layer->batch + request : (size_t)request * queries + i;
            memcpy(q + to * size, (const char *)layer->q + from * size, size);
            memcpy(weights + to * heads, layer->weights + from * heads, heads * sizeof *weights);
            ks[to] = layer->ks[from] + request * layer->keys;
            ke[to] = layer->ke[from] + request * layer->keys;
            pairs += ke[to] - ks[to];
        }
    *chunk = (IndexerChunk){
        .type = layer->type,
        .rows = (int)rows,
        .heads = layer->heads,
        .dim = layer->dim,
        .keys = layer->batch * layer->keys,
        .q = q,
        .k = layer->k,
        .weights = weights,
        .k_scale = layer->k_scale,
        .ks = ks,
        .ke = ke,
        .decode = decode,
        .row_keys = (int)(pairs / (int64_t)rows),
    };
    return STATUS_OK;
}

static Status place_chunk(Backend *backend, Arena *arena, const IndexerChunk *host, IndexerChunk *placed,
                          Error *error) {
    const size_t rows = (size_t)host->rows, keys = (size_t)host->keys, row = host->dim * dtype_size(host->type);
    const void *weights = NULL, *k_scale = NULL, *ks = NULL, *ke = NULL;
    *placed = *host;
    TRY(place_array(backend, arena, host->q, rows * host->heads * row, &placed->q, error));
    TRY(place_array(backend, arena, host->k, keys * row, &placed->k, error));
    TRY(place_array(backend, arena, host->weights, rows * host->heads * sizeof(float), &weights, error));
    TRY(place_array(backend, arena, host->k_scale, keys * sizeof(float), &k_scale, error));
    TRY(place_array(backend, arena, host->ks, rows * sizeof(int32_t), &ks, error));
    TRY(place_array(backend, arena, host->ke, rows * sizeof(int32_t), &ke, error));
    placed->weights = weights;
    placed->k_scale = k_scale;
    placed->ks = ks;
    placed->ke = ke;
    return STATUS_OK;
}

Status batch_open(const LayerRun *run, CacheEntry **entry, Error *error) {
    const IndexerLayer *layer = &run->layer->indexer;
    const int asked = settings_int(run->settings, "queries", layer->queries), queries = MIN(asked, layer->queries);
    const bool decode = settings_is(run->settings, "phase", "decode");
    if ((int64_t)layer->batch * MAX(layer->keys, layer->queries) > INT32_MAX / 2)
        return FAIL(error, STATUS_BAD_INPUT, "a batch of %d by %d keys is past the limit of %d keys in all",
                    layer->batch, layer->keys, INT32_MAX / 2);
    const uint64_t key = key_with_number(key_with_text(decode, run->backend->name), queries);
    TRY(cache_enter(run->cache, run->layer_entry, key, sizeof(Batch), entry, error));
    if ((*entry)->ready) return STATUS_OK;
    Batch *batch = (*entry)->value;
    *batch = (Batch){.layer = layer,
                     .queries = queries,
                     .steps = decode ? queries : 1,
                     .primed = decode && queries < layer->queries};
    TRY(gather_rows(layer, queries + batch->primed, decode, &(*entry)->arena, &batch->host, error));
    TRY(place_chunk(run->backend, &(*entry)->arena, &batch->host, &batch->placed, error));
    if (decode) batch->host.rows = batch->placed.rows = layer->batch;
    batch->host = batch_chunk(&batch->host, batch->primed, 0);
    batch->placed = batch_chunk(&batch->placed, batch->primed, 0);
    (*entry)->ready = true;
    return STATUS_OK;
}

double batch_bytes_read(const Batch *batch, int step) {
    const IndexerChunk chunk = batch_chunk(&batch->host, step, 0);
    const int rows = chunk.rows / batch->layer->batch;
    double vectors = (double)chunk.rows * chunk.heads;
    for (int request = 0; request < batch->layer->batch; request++) {
        int first = chunk.keys, end = 0;
        for (int row = request * rows; row < (request + 1) * rows; row++) {
            first = MIN(first, chunk.ks[row]);
            end = MAX(end, chunk.ke[row]);
        }
        vectors += MAX(end - first, 0);
    }
    return vectors * (double)(chunk.dim * dtype_size(chunk.type) + sizeof(float));
}
