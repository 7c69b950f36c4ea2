#include "tests/scratch.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "engine/base/arena.h"
#include "tests/check.h"

static Arena kept;
static char *folder;

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status, (void)type, (void)place;
    return remove(path);
}

static void remove_folder(void) {
    nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_path(const char *name) {
    if (!folder) {
        const char *temporary = getenv("TMPDIR");
        folder = arena_print(&kept, "%s/keysieve-test-XXXXXX", temporary ? temporary : "/tmp");
        assert_non_null(mkdtemp(folder));
        atexit(remove_folder);
    }
    return arena_print(&kept, "%s/%s", folder, name);
}

const char *scratch_write(const char *name, const void *bytes, size_t size) {
    const char *path = scratch_path(name);
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
    return path;
}

const char *scratch_folder(const char *name) {
    const char *path = scratch_path(name);
    assert_int_equal(mkdir(path, 0700), 0);
    return path;
}

char *scratch_read(const char *path, size_t *size) {
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    char *bytes = ARENA_NEW(&kept, char, status.st_size + 1);
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    assert_int_equal(fread(bytes, 1, status.st_size, file), status.st_size);
    fclose(file);
    if (size) *size = status.st_size;
    return bytes;
}

const char *scratch_copy(const char *name, const char *from) {
    size_t size = 0;
    const char *bytes = scratch_read(from, &size);
    return scratch_write(name, bytes, size);
}
