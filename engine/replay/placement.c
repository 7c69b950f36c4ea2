#include "engine/replay/placement.h"

#include <string.h>

#include "engine/base/noise.h"
#include "engine/base/numbers.h"
#include "engine/kernels/lists.h"
#include "engine/replay/run.h"

static size_t array_bytes(const KvCache *cache, const Strides *strides) {
    return cache->pages * strides->page * dtype_size(cache->type);
}

static size_t table_bytes(const KvCache *cache) {
    return cache->page_table ? cache->pages * sizeof(int32_t) : 0;
}

size_t placed_cache_bytes(const KvCache *cache) {
    return array_bytes(cache, &cache->k_strides) + array_bytes(cache, &cache->v_strides) + table_bytes(cache);
}

// Lays the cache out in pages, with a table on the host.
static Status shuffle_pages(int page_keys, Arena *arena, KvCache *cache, Error *error) {
    const int64_t token = cache->kv_heads, page = token * page_keys;
    cache->page_keys = page_keys;
    cache->table_stride = CEIL_DIV(cache->capacity, page_keys);
    if ((int64_t)cache_requests(cache) * cache->table_stride > INT32_MAX)
        return FAIL(error, STATUS_BAD_INPUT, "--cache-page %d makes over %d pages", page_keys, INT32_MAX);
    cache->pages = cache_requests(cache) * cache->table_stride;
    cache->k_strides = (Strides){.page = page * cache->dim, .head = cache->dim, .token = token * cache->dim};
    cache->v_strides =
        (Strides){.page = page * cache->value_dim, .head = cache->value_dim, .token = token * cache->value_dim};
    int32_t *table = ARENA_NEW(arena, int32_t, cache->pages);
    TRY(arena_check(arena, error));
    for (int i = 0; i < cache->pages; i++) {
        const size_t other = noise_at(0, 0, (uint64_t)i) % (i + 1);
        table[i] = table[other];
        table[other] = i;
    }
    cache->page_table = table;
    return STATUS_OK;
}

// `rows` is host [sequences, capacity, dim], and the cache's page table is on the host too.
static Status place_pages(Backend *backend, const KvCache *cache, const Strides *strides, const char *rows,
                          Arena *arena, const void **placed, Error *error) {
    SCOPED_ARENA(scratch);
    Arena *holder = backend->memory == &host_allocator ? arena : &scratch;
    const size_t size = dtype_size(cache->type), row_bytes = strides->head * size;
    char *pages = ARENA_NEW(holder, char, array_bytes(cache, strides));
    TRY(arena_check(holder, error));
#pragma omp parallel for
    for (int key = 0; key < cache->capacity; key++)
        for (int sequence = 0; sequence < cache->sequences; sequence++)
            memcpy(pages + row_place(cache, strides, sequence, key) * size,
                   rows + ((size_t)sequence * cache->capacity + key) * row_bytes, row_bytes);
    return place_array(backend, arena, pages, array_bytes(cache, strides), placed, error);
}

// Keys stand in for missing values, in memory of their own so that a step reads as much as a real one.
Status place_cache(Backend *backend, const AttentionLayer *layer, int page_keys, Arena *arena, KvCache *cache,
                   Error *error) {
    if (page_keys > 0) {
        TRY(shuffle_pages(page_keys, arena, cache, error));
        TRY(place_pages(backend, cache, &cache->k_strides, layer->k, arena, &cache->k, error));
        TRY(place_pages(backend, cache, &cache->v_strides, layer->v ? layer->v : layer->k, arena, &cache->v, error));
        return place_array(backend, arena, cache->page_table, table_bytes(cache), (const void **)&cache->page_table,
                           error);
    }
    cache_pack(cache, NULL, NULL);
    const size_t value_bytes = array_bytes(cache, &cache->v_strides);
    TRY(place_array(backend, arena, layer->k, array_bytes(cache, &cache->k_strides), &cache->k, error));
    if (layer->v) return place_array(backend, arena, layer->v, value_bytes, &cache->v, error);
    return duplicate_array(backend, arena, cache->k, value_bytes, &cache->v, error);
}

Status duplicate_cache(Backend *backend, Arena *arena, KvCache *cache, Error *error) {
    TRY(duplicate_array(backend, arena, cache->k, array_bytes(cache, &cache->k_strides), &cache->k, error));
    TRY(duplicate_array(backend, arena, cache->v, array_bytes(cache, &cache->v_strides), &cache->v, error));
    if (!cache->page_table) return STATUS_OK;
    return duplicate_array(backend, arena, cache->page_table, table_bytes(cache), (const void **)&cache->page_table,
                           error);
}
