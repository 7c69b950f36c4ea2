// Joins the library to the CUDA back end, and to the module that reads files. The module brings in every file format
// and the samples, so it is loaded only when a parameter names a file.
#include <dlfcn.h>
#include <limits.h>
#include <string.h>

#include "cuda/cuda_backend.h"
#include "engine/ops/library.h"

Status library_open_gpu(int device, Backend **backend, Error *error) {
    return cuda_backend_open_device(device == CURRENT_DEVICE ? CUDA_CURRENT_DEVICE : device, backend, error);
}

// The module lies beside the library, and stays loaded.
static Status load_readers(const FileReaders **readers, Error *error) {
    Dl_info library = {0};
    char path[PATH_MAX];
    const char *slash = dladdr(&LIBRARY_FILE_READERS, &library) ? strrchr(library.dli_fname, '/') : NULL;
    snprintf(path, sizeof path, "%.*slibkeysieve_files.so", slash ? (int)(slash + 1 - library.dli_fname) : 0,
             slash ? library.dli_fname : "");
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const FileReaders *const *found =
        module ? (const FileReaders *const *)dlsym(module, "KEYSIEVE_FILE_READERS") : NULL;
    if (!found) return FAIL(error, STATUS_FAILED, "reading a file needs libkeysieve_files.so: %s", dlerror());
    *readers = *found;
    return STATUS_OK;
}

static Status open_tensors(TensorSet *set, const char *path, Error *error) {
    const FileReaders *readers = NULL;
    TRY(load_readers(&readers, error));
    return readers->open_tensors(set, path, error);
}

static Status needle_mass(const char *source, int layer, int heads, float *mass, Error *error) {
    const FileReaders *readers = NULL;
    TRY(load_readers(&readers, error));
    return readers->needle_mass(source, layer, heads, mass, error);
}

const FileReaders LIBRARY_FILE_READERS = {.open_tensors = open_tensors, .needle_mass = needle_mass};
