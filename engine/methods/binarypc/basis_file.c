#include "engine/methods/binarypc/basis_file.h"

#include <string.h>

#include "engine/methods/files.h"

// Copies the first `size` floats of each KV head to all the sequences of that head.
static Status read_part(const Tensor *tensor, int kv_heads, int sequences, size_t size, float *to, Error *error) {
    SCOPED_ARENA(arena);
    const void *floats = NULL;
    TRY(tensor_read_floats(tensor, DTYPE_F32, &arena, &floats, error));
    const size_t pitch = (size_t)tensor_count(tensor) / kv_heads;
    for (int sequence = 0; sequence < sequences; sequence++)
        memcpy(to + sequence * size, (const float *)floats + sequence % kv_heads * pitch, size * sizeof *to);
    return STATUS_OK;
}

static Status read_layer(const TensorSet *set, int layer, int kv_heads, const Basis *basis, Error *error) {
    if (!settings_is(&set->metadata, "format", BASIS_FORMAT))
        return FAIL(error, STATUS_BAD_INPUT, "this is not a basis from 'keysieve calibrate'");
    if (!settings_is(&set->metadata, "version", BASIS_VERSION))
        return FAIL(error, STATUS_BAD_INPUT, "this basis is not of version %s: it needs a newer keysieve",
                    BASIS_VERSION);
    const Tensor *rows = find_layer_tensor(set, layer, "basis"), *center = find_layer_tensor(set, layer, "center");
    const Tensor *whitening = find_layer_tensor(set, layer, "whitening");
    if (!rows) return FAIL(error, STATUS_BAD_INPUT, "there is no basis for layer %d", layer);
    if (rows->rank != 3 || rows->shape[0] != kv_heads || rows->shape[2] != basis->dim)
        return FAIL(error, STATUS_BAD_INPUT,
                    "the basis of layer %d is %s, but the workload has %d KV heads of dimension %d", layer,
                    tensor_shape_text(rows).text, kv_heads, basis->dim);
    if (basis->refined != (whitening != NULL))
        return FAIL(error, STATUS_BAD_INPUT, "this basis needs --fit %s", whitening ? "refined" : "greedy");
    if (basis->refined ? rows->shape[1] != basis->bits : rows->shape[1] < basis->bits)
        return FAIL(error, STATUS_BAD_INPUT, "this basis has %d bits, and --bits is %d", (int)rows->shape[1],
                    basis->bits);
    const size_t dim = (size_t)basis->dim;
    TRY(read_part(rows, kv_heads, basis->sequences, basis->bits * dim, basis->rows, error));
    if (!whitening) return STATUS_OK;
    if (!center || !TENSOR_FITS(center, kv_heads, basis->dim) ||
        !TENSOR_FITS(whitening, kv_heads, basis->dim, basis->dim))
        return FAIL(error, STATUS_BAD_INPUT, "the center and whitening of layer %d do not match its basis", layer);
    TRY(read_part(center, kv_heads, basis->sequences, dim, basis->center, error));
    return read_part(whitening, kv_heads, basis->sequences, dim * dim, basis->whitening, error);
}

Status basis_file_read(const FileReaders *files, const char *path, int layer, int kv_heads, const Basis *basis,
                       Error *error) {
    SCOPED_TENSOR_SET(set);
    TRY(files->open_tensors(&set, path, error));
    const Status status = read_layer(&set, layer, kv_heads, basis, error);
    if (status != STATUS_OK) error_add_context(error, "--basis %s", path);
    return status;
}
