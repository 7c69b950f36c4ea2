// Keys and queries brought to the host, for the methods that hash them there.
#pragma once

#include "engine/kernels/lists.h"
#include "engine/methods/method.h"

// Widens `count` rows of the cache's type and width, from element `first` of `rows` in the back end's memory.
static inline Status download_rows(const Prompt *prompt, const void *rows, size_t first, size_t count, float *to,
                                   Error *error) {
    SCOPED_ARENA(arena);
    const KvCache *cache = &prompt->cache;
    char *narrow = ARENA_NEW(&arena, char, (count * cache_row_bytes(cache)));
    TRY(arena_check(&arena, error));
    TRY(prompt->backend->download(prompt->backend, narrow, (const char *)rows + first * dtype_size(cache->type),
                                  count * cache_row_bytes(cache), error));
    dtype_to_float(cache->type, narrow, 0, count * cache->dim, to);
    return STATUS_OK;
}
