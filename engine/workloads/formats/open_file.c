#include "engine/workloads/formats/open_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/input_files.h"

typedef struct OpenFile {
    struct OpenFile *next;
    const char *path;
    int descriptor;
    struct stat opened;
} OpenFile;

static void close_file(void *file, size_t size) {
    (void)size;
    close(((OpenFile *)file)->descriptor);
}

static Status check_file(const OpenFile *file, Error *error) {
    struct stat now;
    if (fstat(file->descriptor, &now) == 0 && now.st_size == file->opened.st_size &&
        now.st_mtim.tv_sec == file->opened.st_mtim.tv_sec && now.st_mtim.tv_nsec == file->opened.st_mtim.tv_nsec)
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "%s changed while it was in use; run again once it is whole", file->path);
}

static Status fetch(const Storage *storage, uint64_t offset, uint64_t size, void *to, Error *error) {
    const OpenFile *file = storage->archive;
    for (uint64_t done = 0; done < size;) {
        const ssize_t got = pread(file->descriptor, (char *)to + done, size - done, (off_t)(offset + done));
        if (got < 0 && errno == EINTR) continue;
        if (got <= 0) {
            const char *cause = got < 0 ? strerror(errno) : "it ends early";
            TRY(check_file(file, error));
            return FAIL(error, STATUS_FAILED, "cannot read %s: %s", file->path, cause);
        }
        done += (uint64_t)got;
    }
    return check_file(file, error);
}

Status open_file_add(TensorSet *set, const char *path, Storage *storage, Error *error) {
    OpenFile *file = ARENA_NEW(&set->arena, OpenFile, 1);
    const char *name = arena_copy_text(&set->arena, path);
    TRY(arena_check(&set->arena, error));
    *file = (OpenFile){.next = set->files, .path = name, .descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (file->descriptor < 0) return FAIL(error, STATUS_BAD_INPUT, "%s", strerror(errno));
    TRY(tensor_set_hold(set, close_file, file, 0, error));
    if (fstat(file->descriptor, &file->opened) != 0) return FAIL(error, STATUS_BAD_INPUT, "%s", strerror(errno));
    if (!S_ISREG(file->opened.st_mode)) return FAIL(error, STATUS_BAD_INPUT, "it is not a regular file");
    if (file->opened.st_size == 0) return FAIL(error, STATUS_BAD_INPUT, "the file is empty");
    input_files_add(path);
    set->files = file;
    *storage = (Storage){.size = (uint64_t)file->opened.st_size, .fetch = fetch, .archive = file};
    return STATUS_OK;
}

int open_file_duplicate(const Storage *file) {
    return fcntl(((const OpenFile *)file->archive)->descriptor, F_DUPFD_CLOEXEC, 0);
}

const char *open_files_last(const TensorSet *set) {
    return set->files->path;
}

bool open_files_have(const TensorSet *set, const char *path) {
    struct stat other;
    if (stat(path, &other) != 0) return false;
    for (const OpenFile *file = set->files; file; file = file->next)
        if (file->opened.st_dev == other.st_dev && file->opened.st_ino == other.st_ino) return true;
    return false;
}

Status open_files_check(const TensorSet *set, Error *error) {
    for (const OpenFile *file = set->files; file; file = file->next) TRY(check_file(file, error));
    return STATUS_OK;
}
