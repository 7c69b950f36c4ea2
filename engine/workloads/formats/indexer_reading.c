#include <math.h>

#include "engine/workloads/formats/mask.h"
#include "engine/workloads/formats/reading.h"
#include "engine/workloads/formats/scales.h"

static Tensor tokens_first(const Tensor *q, Layout layout) {
    return layout == LAYOUT_HEADS_FIRST ? tensor_transpose(q) : *q;
}

static Status refuse_shape(const Tensor *tensor, const char *wanted, const IndexerLayer *layer, Error *error) {
    return FAIL(error, STATUS_BAD_INPUT,
                "tensor '%s' has the shape %s and not %s, with %d queries, %d heads and %d keys in a batch of %d",
                tensor->name, tensor_shape_text(tensor).text, wanted, layer->queries, layer->heads, layer->keys,
                layer->batch);
}

static Status check_shapes(const LayerTensors *tensors, const IndexerLayer *layer, Error *error) {
    const Tensor *const *all = tensors->tensors;
    if (!TENSOR_FITS(all[ROLE_K], layer->batch, layer->keys, layer->dim))
        return refuse_shape(all[ROLE_K], "an indexer's [keys, dim]", layer, error);
    for (Role role = ROLE_WEIGHTS; role <= ROLE_KE; role++) {
        const Tensor *tensor = all[role];
        if (!tensor || ((role == ROLE_K_SCALE || role == ROLE_Q_SCALE) && tensor_count(tensor) == 1)) continue;
        if (role == ROLE_K_SCALE && !TENSOR_FITS(tensor, layer->batch, layer->keys))
            return refuse_shape(tensor, "[keys]", layer, error);
        if ((role == ROLE_WEIGHTS || role == ROLE_Q_SCALE) &&
            !TENSOR_FITS(tensor, layer->batch, layer->queries, layer->heads))
            return refuse_shape(tensor, "[queries, heads]", layer, error);
        if (role >= ROLE_KS && !TENSOR_FITS(tensor, layer->queries) &&
            !TENSOR_FITS(tensor, layer->batch, layer->queries))
            return refuse_shape(tensor, "[queries]", layer, error);
    }
    if (layer->queries > layer->keys && !all[ROLE_KE] && !tensors->sees_all)
        return FAIL(error, STATUS_BAD_INPUT, "%d causal queries outnumber the %d keys", layer->queries, layer->keys);
    return STATUS_OK;
}

Status indexer_measure(const LayerTensors *tensors, Layout *layout, IndexerLayer *layer, Error *error) {
    if (*layout == LAYOUT_UNKNOWN) *layout = LAYOUT_TOKENS_FIRST;
    DType type = DTYPE_F32;
    TRY(reading_common_type(tensors, ROLE_K, &type, error));
    const Tensor q = tokens_first(tensors->tensors[ROLE_Q], *layout), *k = tensors->tensors[ROLE_K];
    const int64_t dim = q.shape[q.rank - 1], heads = q.shape[q.rank - 2];
    const int64_t batch = q.rank > 3 && k->rank > 2 && q.shape[0] == k->shape[0] ? q.shape[0] : 1;
    const int64_t queries = tensor_count(&q) / (batch * heads * dim), keys = tensor_count(k) / (batch * dim);
    TRY(reading_check_limits(batch, heads, queries, keys, dim, error));
    *layer = (IndexerLayer){.type = type, .batch = batch, .heads = heads, .queries = queries, .keys = keys, .dim = dim};
    if (!TENSOR_FITS(&q, batch, queries, heads, dim)) return refuse_shape(&q, "[queries, heads, dim]", layer, error);
    return check_shapes(tensors, layer, error);
}

// Ones if there is no tensor, and one number repeated if that is all that it holds.
static Status load_scales(const Tensor *tensor, int64_t count, Arena *arena, const float **scales, Error *error) {
    if (tensor) TRY(scale_read(tensor, arena, scales, error));
    if (tensor && tensor_count(tensor) == count) return STATUS_OK;
    float *repeated = ARENA_NEW(arena, float, count);
    TRY(arena_check(arena, error));
    for (int64_t i = 0; i < count; i++) repeated[i] = tensor ? **scales : 1;
    *scales = repeated;
    return STATUS_OK;
}

static Status load_weights(const LayerTensors *tensors, Arena *arena, IndexerLayer *layer, Error *error) {
    const Tensor *tensor = tensors->tensors[ROLE_WEIGHTS];
    const int64_t count = tensor_count(tensor);
    const void *weights = NULL;
    const float *scales = NULL;
    float *folded = ARENA_NEW(arena, float, count);
    TRY(arena_check(arena, error));
    TRY(tensor_read_floats(tensor, DTYPE_F32, arena, &weights, error));
    TRY(load_scales(tensors->tensors[ROLE_Q_SCALE], count, arena, &scales, error));
    for (int64_t i = 0; i < count; i++) {
        folded[i] = ((const float *)weights)[i] * scales[i];
        if (!isfinite(folded[i]))
            return FAIL(error, STATUS_BAD_INPUT, "tensor '%s' overflows at %s when q_scale is folded in", tensor->name,
                        tensor_place_text(tensor, i).text);
    }
    layer->weights = folded;
    return STATUS_OK;
}

// Narrows each row's range to the keys that the mask shows.
static Status apply_mask(const Tensor *tensor, int32_t *ks, int32_t *ke, const IndexerLayer *layer, Error *error) {
    SCOPED_ARENA(scratch);
    Mask mask;
    TRY(mask_read(tensor, layer->batch, layer->queries, layer->keys, &scratch, &mask, error));
    for (int64_t row = 0; mask.shown && row < (int64_t)layer->batch * layer->queries; row++) {
        const int request = (int)(row / layer->queries), query = (int)(row % layer->queries);
        while (ks[row] < ke[row] && !mask_shows(&mask, request, query, ks[row])) ks[row]++;
        while (ks[row] < ke[row] && !mask_shows(&mask, request, query, ke[row] - 1)) ke[row]--;
        for (int key = ks[row]; key < ke[row]; key++)
            if (!mask_shows(&mask, request, query, key))
                return mask_refuse(mask.name, "hides keys in the middle of a row's range", error);
    }
    return STATUS_OK;
}

static Status load_ranges(const LayerTensors *tensors, Arena *arena, IndexerLayer *layer, Error *error) {
    const Tensor *starts = tensors->tensors[ROLE_KS], *ends = tensors->tensors[ROLE_KE];
    const int64_t rows = (int64_t)layer->batch * layer->queries;
    int32_t *ks = ARENA_NEW(arena, int32_t, rows), *ke = ARENA_NEW(arena, int32_t, rows);
    TRY(arena_check(arena, error));
    const int32_t *given_ks = NULL, *given_ke = NULL;
    if (starts) TRY(tensor_read_integers(starts, arena, &given_ks, error));
    if (ends) TRY(tensor_read_integers(ends, arena, &given_ke, error));
    for (int64_t row = 0; row < rows; row++) {
        const int later = tensors->sees_all ? 0 : layer->queries - 1 - (int)(row % layer->queries);
        ks[row] = starts ? given_ks[row % tensor_count(starts)] : 0;
        ke[row] = ends ? given_ke[row % tensor_count(ends)] : layer->keys - later;
        if (ks[row] < 0 || ks[row] > ke[row] || ke[row] > layer->keys)
            return FAIL(error, STATUS_BAD_INPUT, "row %lld has ks %d and ke %d, but 0 <= ks <= ke <= %d must hold",
                        (long long)row, ks[row], ke[row], layer->keys);
    }
    layer->ks = ks;
    layer->ke = ke;
    return tensors->tensors[ROLE_MASK] ? apply_mask(tensors->tensors[ROLE_MASK], ks, ke, layer, error) : STATUS_OK;
}

Status indexer_load(const LayerTensors *tensors, Layout layout, Arena *arena, IndexerLayer *layer, Error *error) {
    const Tensor q = tokens_first(tensors->tensors[ROLE_Q], layout);
    TRY(tensor_read_floats(&q, layer->type, arena, &layer->q, error));
    TRY(tensor_read_floats(tensors->tensors[ROLE_K], layer->type, arena, &layer->k, error));
    TRY(load_scales(tensors->tensors[ROLE_K_SCALE], (int64_t)layer->batch * layer->keys, arena, &layer->k_scale,
                    error));
    TRY(load_weights(tensors, arena, layer, error));
    return load_ranges(tensors, arena, layer, error);
}
