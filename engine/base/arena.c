#include "engine/base/arena.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "engine/base/system.h"

enum { ALIGNMENT = 64, PAGE = 4096, HUGE_PAGE = 2 << 20, CHECKED_BYTES = 16 << 20 };

struct ArenaBlock {
    struct ArenaBlock *next;
    Allocator *allocator;
    void *memory;
};

static atomic_size_t host_bytes; // in all arenas

size_t host_free_bytes(void) {
    const size_t most = system_memory(""), held = host_bytes;
    return most > held ? most - held : 0;
}

// Linux would grant more than there is and kill the process later, so large blocks are checked first.
// calloc leaves large blocks untouched until they are used, which aligned_alloc and memset would not. The byte before
// the aligned block holds its distance from calloc's.
static void *host_allocate(Allocator *self, size_t size) {
    (void)self;
    unsigned char *start = size < CHECKED_BYTES || size <= host_free_bytes() ? calloc(1, size + ALIGNMENT) : NULL;
    if (!start) return NULL;
    host_bytes += malloc_usable_size(start);
    const size_t distance = ALIGNMENT - (uintptr_t)start % ALIGNMENT;
    // Large arrays are read at random, where huge pages save most misses of the address cache. It is only advice.
    if (size >= 2 * (size_t)HUGE_PAGE) madvise(start + PAGE - (uintptr_t)start % PAGE, size - PAGE, MADV_HUGEPAGE);
    start[distance - 1] = (unsigned char)distance;
    return start + distance;
}

static void host_release(Allocator *self, void *block) {
    (void)self;
    unsigned char *aligned = block, *start = aligned - aligned[-1];
    host_bytes -= malloc_usable_size(start);
    free(start);
}

Allocator host_allocator = {.name = "memory", .allocate = host_allocate, .release = host_release};

void *arena_allocate(Arena *arena, Allocator *allocator, size_t count, size_t item_size) {
    if (arena->refused_by) return NULL;
    size_t size = 0;
    if (__builtin_mul_overflow(count, item_size, &size)) size = SIZE_MAX;
    struct ArenaBlock *block = malloc(sizeof *block);
    void *memory = block ? allocator->allocate(allocator, size) : NULL;
    if (!memory) {
        free(block);
        arena->refused = size;
        arena->refused_by = allocator->name;
        return NULL;
    }
    *block = (struct ArenaBlock){.next = arena->blocks, .allocator = allocator, .memory = memory};
    arena->blocks = block;
    arena->bytes += size;
    return memory;
}

char *arena_copy_text(Arena *arena, const char *text) {
    return arena_print(arena, "%s", text);
}

char *arena_print(Arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = ARENA_NEW(arena, char, size);
    if (!text) return NULL;
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

void arena_describe_refusal(const Arena *arena, Error *error) {
    error_describe(error, "not enough %s for another %.1f MiB", arena->refused_by, (double)arena->refused / (1 << 20));
    error->lacks_memory = true;
}

void arena_free(Arena *arena) {
    while (arena->blocks) {
        struct ArenaBlock *block = arena->blocks;
        arena->blocks = block->next;
        block->allocator->release(block->allocator, block->memory);
        free(block);
    }
    *arena = (Arena){0};
}
