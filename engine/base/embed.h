// Builds a file of the source tree into the program. Name the C file and the data in CMake's embed_files too.
#pragma once

#include <stddef.h>
#include <stdint.h>

// Declares embedded_NAME, aligned to 64 bytes, and embedded_NAME_end.
#define EMBED(name, path)                                                                                              \
    __asm__(".pushsection .rodata\n.balign 64\nembedded_" #name ":\n.incbin \"" EMBED_ROOT "/" path                    \
            "\"\nembedded_" #name "_end:\n.popsection");                                                               \
    __attribute__((visibility("hidden"))) extern const uint8_t embedded_##name[], embedded_##name##_end[]

#define EMBEDDED_SIZE(name) ((size_t)((uintptr_t)embedded_##name##_end - (uintptr_t)embedded_##name))
