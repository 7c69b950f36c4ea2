// Files for a test, in a folder that goes away when the program ends.
#pragma once

#include <stddef.h>

#define TEST_DATA SOURCE_DIR "/tests/data"

// The path of `name` in that folder. It lasts as long as the program.
const char *scratch_path(const char *name);

// These return the path.
const char *scratch_write(const char *name, const void *bytes, size_t size);
const char *scratch_copy(const char *name, const char *from);
const char *scratch_folder(const char *name);

// Any file's bytes and a NUL, which last as long as the program. `size` may be NULL.
char *scratch_read(const char *path, size_t *size);
