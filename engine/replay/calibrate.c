#include "engine/replay/calibrate.h"

#include <string.h>

#include "engine/base/numbers.h"
#include "engine/methods/binarypc/basis_file.h"
#include "engine/methods/binarypc/fit.h"
#include "engine/workloads/formats/pending_file.h"
#include "engine/workloads/formats/safetensors.h"

enum { MOST_QUERIES = 8192 }; // of each KV head

// Rows of each KV head, on the host.
typedef struct {
    int count, pitch;
    float *rows; // [kv_heads, pitch, dim]
} RowPool;

typedef struct {
    int kv_heads, dim;
    RowPool keys, queries;
} LayerSample;

static RowPool pool_allocate(int pitch, size_t channels, Arena *arena) {
    return (RowPool){.pitch = pitch, .rows = ARENA_NEW(arena, float, (channels * pitch))};
}

// The `index`-th of the batch's rows that are not padding, counted over all its rows.
static size_t skip_padding(const AttentionLayer *layer, const int32_t *padding, size_t rows, size_t index) {
    for (int request = 0; padding && request < layer->batch && index >= request * rows; request++)
        index += padding[request];
    return index;
}

// Adds rows of `from` [batch, kv_heads, rows, dim] to the pool. `padding` is [batch] or NULL. The pool's free places
// are divided evenly among the `remaining` workloads.
static void pool_add(RowPool *pool, const AttentionLayer *layer, const void *from, size_t rows, const int32_t *padding,
                     int remaining) {
    const size_t dim = (size_t)layer->dim;
    size_t offered = layer->batch * rows;
    for (int request = 0; padding && request < layer->batch; request++) offered -= padding[request];
    const size_t taken = MIN(offered, (size_t)CEIL_DIV(pool->pitch - pool->count, remaining));
    for (size_t head = 0; head < (size_t)layer->kv_heads; head++)
        for (size_t i = 0; i < taken; i++) {
            const size_t row = skip_padding(layer, padding, rows, i * offered / taken);
            const size_t place = (row / rows * layer->kv_heads + head) * rows + row % rows;
            dtype_to_float(layer->type, from, place * dim, dim,
                           pool->rows + (head * pool->pitch + pool->count + i) * dim);
        }
    pool->count += (int)taken;
}

static void pool_pack(RowPool *pool, const LayerSample *sample) {
    const size_t size = (size_t)pool->count * sample->dim;
    for (size_t head = 1; head < (size_t)sample->kv_heads; head++)
        memmove(pool->rows + head * size, pool->rows + head * pool->pitch * sample->dim, size * sizeof(float));
}

static Status add_workload(const Calibration *calibration, int which, int number, Arena *arena, LayerSample *sample,
                           Error *error) {
    const WorkloadInfo *info = workload_info(calibration->workloads[which]);
    if (info->kind != KIND_ATTENTION)
        return FAIL(error, STATUS_BAD_INPUT, "workload %d is an indexer, and a basis is for attention", which + 1);
    const int place = workload_place(info, number);
    if (place < 0) return FAIL(error, STATUS_BAD_INPUT, "workload %d has no layer %d", which + 1, number);
    SCOPED_LAYER(loaded);
    TRY(workload_load(calibration->workloads[which], place, NULL, &loaded, error));
    const AttentionLayer *layer = &loaded.attention;
    if (which == 0) {
        const size_t channels = (size_t)layer->kv_heads * layer->dim;
        *sample = (LayerSample){.kv_heads = layer->kv_heads, .dim = layer->dim};
        sample->keys = pool_allocate(calibration->sample, channels, arena);
        sample->queries = pool_allocate(MOST_QUERIES, channels, arena);
        TRY(arena_check(arena, error));
    }
    if (layer->kv_heads != sample->kv_heads || layer->dim != sample->dim)
        return FAIL(error, STATUS_BAD_INPUT,
                    "layer %d of workload %d has %d KV heads of dimension %d, but the first workload's has %d of %d",
                    number, which + 1, layer->kv_heads, layer->dim, sample->kv_heads, sample->dim);
    const int remaining = calibration->count - which;
    pool_add(&sample->keys, layer, layer->k, (size_t)layer->keys, layer->first_keys, remaining);
    pool_add(&sample->queries, layer, layer->q, (size_t)(layer->heads / layer->kv_heads) * layer->queries, NULL,
             remaining);
    return STATUS_OK;
}

static Status fit_layer(Backend *backend, const Calibration *calibration, int number, Arena *kept, Basis *basis,
                        Error *error) {
    SCOPED_ARENA(arena);
    LayerSample sample = {0};
    for (int i = 0; i < calibration->count; i++) TRY(add_workload(calibration, i, number, &arena, &sample, error));
    pool_pack(&sample.keys, &sample);
    pool_pack(&sample.queries, &sample);
    const size_t channels = (size_t)sample.kv_heads * sample.dim, floats = channels * sample.keys.count;
    float *rows = BACKEND_NEW(backend, &arena, float, floats);
    TRY(arena_check(&arena, error));
    TRY(backend->upload(backend, rows, sample.keys.rows, floats * sizeof *rows, error));

    Coder coder;
    *basis = (Basis){sample.kv_heads, calibration->bits, sample.dim, calibration->refined};
    const KeyRange keys = {.type = DTYPE_F32,
                           .sequences = sample.kv_heads,
                           .dim = sample.dim,
                           .first = 0,
                           .count = sample.keys.count,
                           .pitch = sample.keys.count,
                           .rows = rows};
    const FitOptions options = {calibration->seed, sample.kv_heads, sample.queries.count, sample.queries.rows};
    SlotArrays arrays = {.slots = 1};
    index_locate(backend, basis, sample.kv_heads, keys.count, &arrays);
    arrays = (SlotArrays){.memory = BACKEND_NEW(backend, &arena, char, arrays.used), .slots = 1};
    TRY(arena_check(&arena, error));
    const BinaryIndex index = index_locate(backend, basis, sample.kv_heads, keys.count, &arrays);
    TRY(coder_start(backend, &index, &arena, &coder, error));
    TRY(coder_fit(&coder, &keys, &options, error));
    basis_allocate(basis, kept);
    TRY(arena_check(kept, error));
    memcpy(basis->rows, coder.basis.rows, channels * basis->bits * sizeof(float));
    if (basis->refined) memcpy(basis->center, coder.basis.center, channels * sizeof(float));
    if (basis->refined) memcpy(basis->whitening, coder.basis.whitening, channels * basis->dim * sizeof(float));
    return STATUS_OK;
}

// `notes` join the metadata.
static Status write_bases(const char *path, const Basis *bases, const int *layers, int count, const Settings *notes,
                          Error *error) {
    SCOPED_ARENA(arena);
    Tensor *tensors = ARENA_NEW(&arena, Tensor, 3 * (size_t)count);
    TRY(arena_check(&arena, error));
    int used = 0;
    for (int i = 0; i < count; i++) {
        const Basis *basis = &bases[i];
        const int heads = basis->sequences, dim = basis->dim;
        tensors[used++] = TENSOR(arena_print(&arena, "layers.%d.basis", layers[i]), ELEMENT_F32, basis->rows, heads,
                                 basis->bits, dim);
        if (!basis->refined) continue;
        tensors[used++] =
            TENSOR(arena_print(&arena, "layers.%d.center", layers[i]), ELEMENT_F32, basis->center, heads, dim);
        tensors[used++] = TENSOR(arena_print(&arena, "layers.%d.whitening", layers[i]), ELEMENT_F32, basis->whitening,
                                 heads, dim, dim);
    }
    TRY(arena_check(&arena, error));
    Settings metadata = *notes;
    TRY(settings_set(&metadata, "format", BASIS_FORMAT, error));
    TRY(settings_set(&metadata, "version", BASIS_VERSION, error));
    return safetensors_write(path, tensors, used, &metadata, error);
}

Status calibrate_basis(Backend *backend, const Calibration *calibration, const char *path, int *layers, Error *error) {
    SCOPED_ARENA(arena);
    const WorkloadInfo *first = workload_info(calibration->workloads[0]);
    LayerChoice choice;
    TRY(pending_file_check(path, error));
    TRY(workload_choose_layers(first, calibration->layers, &arena, &choice, error));
    const int *numbers = choice.numbers;
    *layers = choice.count;
    Basis *bases = ARENA_NEW(&arena, Basis, *layers);
    TRY(arena_check(&arena, error));
    for (int i = 0; i < *layers; i++) TRY(fit_layer(backend, calibration, numbers[i], &arena, &bases[i], error));
    Settings notes = {0};
    if (first->model[0]) TRY(settings_set(&notes, "model", first->model, error));
    TRY(settings_set_integer(&notes, "fit-seed", calibration->seed, error));
    TRY(settings_set_integer(&notes, "workloads", calibration->count, error));
    return write_bases(path, bases, numbers, *layers, &notes, error);
}
