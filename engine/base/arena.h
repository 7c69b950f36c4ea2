// An arena owns blocks of memory and frees them together. A failed allocation is remembered, so a function
// allocates all that it needs and checks once. One thread uses an arena at a time.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "engine/base/error.h"

// Where blocks come from: the host, or a back end's device.
typedef struct Allocator {
    const char *name;                                       // for messages, as in "not enough GPU memory"
    void *(*allocate)(struct Allocator *self, size_t size); // zeroed and aligned to 64 bytes; NULL if there is no room
    void (*release)(struct Allocator *self, void *block);
} Allocator;

// {0} is an empty arena.
typedef struct {
    struct ArenaBlock *blocks;
    size_t bytes;           // held now, in all memories
    size_t refused;         // size of the first allocation that failed
    const char *refused_by; // NULL while none has failed
} Arena;

#define SCOPED_ARENA(name) SCOPED(arena_free) Arena name = {0}
#define ARENA_NEW(arena, type, count) ((type *)arena_allocate((arena), &host_allocator, (count), sizeof(type)))

extern Allocator host_allocator;

// What it could still hand out.
size_t host_free_bytes(void);

// Zeroed room for `count` items. NULL if this or an earlier allocation of the arena failed.
void *arena_allocate(Arena *arena, Allocator *allocator, size_t count, size_t item_size);
char *arena_copy_text(Arena *arena, const char *text);
char *arena_print(Arena *arena, const char *format, ...) __attribute__((format(printf, 2, 3)));

void arena_describe_refusal(const Arena *arena, Error *error);

// STATUS_BAD_INPUT if any allocation failed: the job is too large for this machine.
static inline Status arena_check(const Arena *arena, Error *error) {
    if (!arena->refused_by) return STATUS_OK;
    arena_describe_refusal(arena, error);
    return STATUS_BAD_INPUT;
}

// Frees every block and leaves the arena empty and usable.
void arena_free(Arena *arena);
