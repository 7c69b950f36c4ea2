// Puts a layer's keys and values on a back end: as they are, or in pages as a serving engine keeps them.
#pragma once

#include "engine/kernels/backend.h"
#include "engine/workloads/workload.h"

// `cache` has its shape already. With `page_keys` above 0 the pages are [page_keys, kv_heads, dim], in shuffled order.
Status place_cache(Backend *backend, const AttentionLayer *layer, int page_keys, Arena *arena, KvCache *cache,
                   Error *error);

// The size of a cache that place_cache made.
size_t placed_cache_bytes(const KvCache *cache);

// Points such a cache at a copy of its arrays.
Status duplicate_cache(Backend *backend, Arena *arena, KvCache *cache, Error *error);
