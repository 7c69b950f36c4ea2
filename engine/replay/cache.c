#include "engine/replay/cache.h"

#include <stdlib.h>

enum { MOST_ENTRIES = 2048 };

static void drop(Cache *cache, CacheEntry *entry) {
    CacheEntry **link = &cache->entries;
    while (*link != entry) link = &(*link)->next;
    *link = entry->next;
    if (entry->parent) entry->parent->children--;
    if (entry->release) entry->release(entry->value);
    arena_free(&entry->arena);
    free(entry->value);
    free(entry);
}

size_t cache_bytes(const Cache *cache) {
    size_t bytes = 0;
    for (const CacheEntry *entry = cache->entries; entry; entry = entry->next) bytes += entry->arena.bytes;
    return bytes;
}

static void trim(Cache *cache) {
    for (;;) {
        CacheEntry *oldest = NULL;
        int count = 0;
        for (CacheEntry *entry = cache->entries; entry; entry = entry->next, count++)
            if (entry->children == 0 && entry->used <= cache->in_use_since && (!oldest || entry->used < oldest->used))
                oldest = entry;
        if (!oldest || (count < MOST_ENTRIES && cache_bytes(cache) <= cache->limit)) return;
        drop(cache, oldest);
    }
}

Status cache_enter(Cache *cache, CacheEntry *parent, uint64_t key, size_t value_size, CacheEntry **entry,
                   Error *error) {
    CacheEntry *found = cache->entries;
    while (found && (found->parent != parent || found->key != key)) found = found->next;
    if (!found || !found->ready) {
        if (found) drop(cache, found);
        trim(cache);
        found = malloc(sizeof *found);
        void *value = calloc(1, value_size);
        if (!found || !value) {
            free(found), free(value);
            return FAIL(error, STATUS_FAILED, "out of memory");
        }
        *found = (CacheEntry){.value = value, .parent = parent, .next = cache->entries, .key = key};
        cache->entries = found;
        if (parent) parent->children++;
    }
    found->used = ++cache->clock;
    *entry = found;
    return STATUS_OK;
}

void cache_let_go(Cache *cache, CacheEntry *kept) {
    cache->in_use_since = cache->clock;
    if (kept) kept->used = ++cache->clock;
}

// A child is newer than its parent, and so comes before it in the list.
void cache_clear(Cache *cache) {
    while (cache->entries) drop(cache, cache->entries);
}
