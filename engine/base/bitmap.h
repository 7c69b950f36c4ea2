// Sets of keys, one bit each: bit j % 32 of word j / 32 stands for key j.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static inline size_t bitmap_words(int keys) {
    return ((size_t)keys + 31) / 32;
}

static inline bool bitmap_has(const uint32_t *bitmap, int key) {
    return bitmap[key / 32] >> key % 32 & 1;
}

static inline void bitmap_add(uint32_t *bitmap, int key) {
    bitmap[key / 32] |= 1U << key % 32;
}
