#include "engine/replay/cache.h"

#include <stdlib.h>

enum { MOST_ENTRIES = 2048, MOST_SOURCES = 128 };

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

static void trim(Cache *cache, int most) {
    for (;;) {
        CacheEntry *oldest = NULL;
        int count = 0, sources = 0;
        for (CacheEntry *entry = cache->entries; entry; entry = entry->next, count++) {
            sources += entry->is_source;
            if (entry->children == 0 && entry->used <= cache->in_use_since && (!oldest || entry->used < oldest->used))
                oldest = entry;
        }
        if (!oldest || (count < most && sources <= MOST_SOURCES && cache_bytes(cache) <= cache->limit)) return;
        drop(cache, oldest);
    }
}

static const CacheEntry *root_of(const CacheEntry *entry) {
    while (entry->parent) entry = entry->parent;
    return entry;
}

// A child comes before its parent in the list, so one pass drops whole trees.
void cache_keep_recent(Cache *cache, int most) {
    const CacheEntry *latest = NULL;
    for (const CacheEntry *entry = cache->entries; entry; entry = entry->next)
        if (entry->is_source && (!latest || entry->used > latest->used)) latest = entry;
    for (CacheEntry *entry = cache->entries, *next = NULL; entry; entry = next) {
        next = entry->next;
        if (root_of(entry)->is_source && root_of(entry) != latest) drop(cache, entry);
    }
    trim(cache, most);
}

Status cache_enter(Cache *cache, CacheEntry *parent, uint64_t key, size_t value_size, CacheEntry **entry,
                   Error *error) {
    CacheEntry *found = cache->entries;
    while (found && (found->parent != parent || found->key != key)) found = found->next;
    if (!found || !found->ready) {
        if (found) drop(cache, found);
        trim(cache, MOST_ENTRIES);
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
