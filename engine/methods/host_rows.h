// Keys and queries brought to the host, for the methods that hash them there.
#pragma once

#include "engine/methods/method.h"

// Widens `count` rows of the cache's type and width, from element `first` of `rows` in the back end's memory.
static inline Status download_rows(const Prompt *prompt, const void *rows, size_t first, size_t count, float *to,
                                   Error *error) {
    SCOPED_ARENA(arena);
    const KvCache *cache = &prompt->cache;
    char *narrow = ARENA_NEW(&arena, char, (count * cache_key_bytes(cache)));
    TRY(arena_check(&arena, error));
    TRY(prompt->backend->download(prompt->backend, narrow, (const char *)rows + first * dtype_size(cache->type),
                                  count * cache_key_bytes(cache), error));
    dtype_to_float(cache->type, narrow, 0, count * cache->dim, to);
    return STATUS_OK;
}

// Widens the keys of one sequence of a range.
static inline Status download_keys(const Prompt *prompt, const KeyRange *keys, int sequence, float *to, Error *error) {
    return download_rows(prompt, keys->rows, (size_t)sequence * keys->pitch * keys->dim, (size_t)keys->count, to,
                         error);
}
