// Finished stages, as a tree: a source holds layers, a layer its indexes, an index its plans. An entry may point into
// its ancestors, so only leaves are dropped, least recently used first.
#pragma once

#include <stdint.h>

#include "engine/base/arena.h"

typedef struct CacheEntry {
    void *value;                  // zeroed when the entry is made
    bool ready;                   // set by the caller once the value is whole; until then the next lookup starts afresh
    Arena arena;                  // for the value's memory, which is what the cache counts
    void (*release)(void *value); // for whatever else the value owns; may be NULL
    bool is_source;               // a root that may hold files open

    struct CacheEntry *parent, *next;
    uint64_t key, used;
    int children;
} CacheEntry;

// A cache starts zeroed, with only its limit set.
typedef struct {
    size_t limit; // bytes; the entries in use may exceed it
    CacheEntry *entries;
    uint64_t clock, in_use_since;
} Cache;

// Finds or makes the child of `parent` (NULL for a root) with this key. Making one may drop entries that are not in
// use.
Status cache_enter(Cache *cache, CacheEntry *parent, uint64_t key, size_t value_size, CacheEntry **entry, Error *error);

// From now on only `kept`, which may be NULL, and the entries entered later count as in use.
void cache_let_go(Cache *cache, CacheEntry *kept);

// Drops every source but the one that was used last, and then the least recently used leaves down to `most` entries.
void cache_keep_recent(Cache *cache, int most);

size_t cache_bytes(const Cache *cache);
void cache_clear(Cache *cache);
