// Maps a file and hands it to the reader that its first bytes call for.
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/input_files.h"
#include "engine/workloads/formats/archive.h"
#include "engine/workloads/formats/container.h"
#include "engine/workloads/formats/npy.h"
#include "engine/workloads/formats/safetensors.h"

static void unmap(void *bytes, size_t size) {
    munmap(bytes, size);
}

static void close_descriptor(const int *descriptor) {
    if (*descriptor >= 0) close(*descriptor);
}

static Status map_file(TensorSet *set, const char *path, Storage *file, Error *error) {
    SCOPED(close_descriptor) const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) != 0) return FAIL(error, STATUS_BAD_INPUT, "%s", strerror(errno));
    if (!S_ISREG(status.st_mode)) return FAIL(error, STATUS_BAD_INPUT, "it is not a regular file");
    if (status.st_size == 0) return FAIL(error, STATUS_BAD_INPUT, "the file is empty");
    input_files_add(path);
    void *bytes = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (bytes == MAP_FAILED) return FAIL(error, STATUS_FAILED, "cannot map the file: %s", strerror(errno));
    *file = (Storage){.bytes = bytes, .size = status.st_size};
    return tensor_set_hold(set, unmap, bytes, status.st_size, error);
}

static bool starts_with(const Storage *file, const char *magic) {
    return file->size >= strlen(magic) && memcmp(file->bytes, magic, strlen(magic)) == 0;
}

static Status read_container(TensorSet *set, const char *path, Error *error) {
    Storage file;
    TRY(map_file(set, path, &file, error));
    if (starts_with(&file, "version https://git-lfs"))
        return FAIL(error, STATUS_BAD_INPUT, "this is a Git LFS pointer, not the data; fetch it with 'git lfs pull'");
    if (starts_with(&file, "PK\3\4")) return archive_read(set, path, error);
    if (starts_with(&file, NPY_MAGIC)) {
        set->format = "npy";
        return npy_read(set, "", &file, error);
    }
    if (file.size > 8 && file.bytes[8] == '{' && file.bytes[7] == 0) return safetensors_read(set, &file, error);
    if (starts_with(&file, "\x80"))
        return FAIL(error, STATUS_BAD_INPUT,
                    "this is a bare pickle, or PyTorch's format from before 1.6; save it again with torch.save");
    return FAIL(error, STATUS_BAD_INPUT, "this is not a safetensors, .npy, .npz or .pt file");
}

Status tensor_set_add_file(TensorSet *set, const char *path, Error *error) {
    const Status status = read_container(set, path, error);
    if (status != STATUS_OK) error_add_context(error, "%s", path);
    return status;
}
