#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/workloads/formats/padding.h"
#include "engine/workloads/formats/reading.h"
#include "engine/workloads/formats/scales.h"

static Tensor heads_first(const Tensor *tensor, Layout layout) {
    return layout == LAYOUT_TOKENS_FIRST ? tensor_transpose(tensor) : *tensor;
}

// The length of the axis that is `back` places before the last; 1 if there is none.
static int64_t axis(const Tensor *tensor, int back) {
    return back < tensor->rank ? tensor->shape[tensor->rank - 1 - back] : 1;
}

static Status measure_as(const LayerTensors *tensors, Layout layout, AttentionLayer *layer, Error *error) {
    const Tensor q = heads_first(tensors->tensors[ROLE_Q], layout), k = heads_first(tensors->tensors[ROLE_K], layout);
    const int64_t batch = axis(&q, 3), heads = axis(&q, 2), queries = axis(&q, 1), dim = axis(&q, 0);
    const int64_t kv_heads = axis(&k, 2), keys = axis(&k, 1);
    if (!TENSOR_FITS(&q, batch, heads, queries, dim) || !TENSOR_FITS(&k, batch, kv_heads, keys, dim))
        return FAIL(error, STATUS_BAD_INPUT, "queries and keys do not have the same single batch axis");
    TRY(reading_check_limits(batch, heads, queries, keys, dim, error));
    if (heads % kv_heads)
        return FAIL(error, STATUS_BAD_INPUT, "%" PRId64 " query heads are not a multiple of %" PRId64 " KV heads",
                    heads, kv_heads);
    const Tensor *positions = tensors->tensors[ROLE_POSITIONS];
    if (positions && !TENSOR_FITS(positions, queries) && !TENSOR_FITS(positions, batch, queries))
        return FAIL(error, STATUS_BAD_INPUT,
                    "'%s' %s does not hold one position for each of %" PRId64
                    " queries (--tensors positions=none leaves it out)",
                    positions->name, tensor_shape_text(positions).text, queries);
    if (!positions && queries > keys)
        return FAIL(error, STATUS_BAD_INPUT, "%" PRId64 " queries outnumber the %" PRId64 " keys", queries, keys);
    *layer = (AttentionLayer){.batch = batch,
                              .heads = heads,
                              .kv_heads = kv_heads,
                              .queries = queries,
                              .keys = keys,
                              .dim = dim,
                              .value_dim = dim};
    return STATUS_OK;
}

static Status choose_layout(const LayerTensors *tensors, Layout *layout, AttentionLayer *layer, Error *error) {
    AttentionLayer readings[2];
    Error causes[2];
    bool fits[2];
    for (Layout each = 0; each < LAYOUT_UNKNOWN; each++)
        fits[each] = measure_as(tensors, each, &readings[each], &causes[each]) == STATUS_OK;
    const AxesText q = tensor_shape_text(tensors->tensors[ROLE_Q]), k = tensor_shape_text(tensors->tensors[ROLE_K]);
    if (*layout == LAYOUT_UNKNOWN) {
        if (!fits[0] && !fits[1])
            return FAIL(error, STATUS_BAD_INPUT, "q %s and k %s do not agree: read heads-first, %s; tokens-first, %s",
                        q.text, k.text, causes[0].message, causes[1].message);
        const bool has_heads = tensors->tensors[ROLE_Q]->rank > 2 || tensors->tensors[ROLE_K]->rank > 2;
        if (fits[0] && fits[1] && has_heads && readings[0].heads * (int64_t)readings[0].queries > 1)
            return FAIL(error, STATUS_BAD_INPUT,
                        "the layout of q %s and k %s is ambiguous; say --layout heads-first or --layout tokens-first",
                        q.text, k.text);
        *layout = fits[0] ? LAYOUT_HEADS_FIRST : LAYOUT_TOKENS_FIRST;
    }
    if (!fits[*layout])
        return FAIL(error, STATUS_BAD_INPUT, "q %s and k %s do not agree when read %s: %s", q.text, k.text,
                    layout_name(*layout), causes[*layout].message);
    *layer = readings[*layout];
    return STATUS_OK;
}

// transformers returns the output tokens-first even though it takes q heads-first, so either is accepted.
static bool view_output(const Tensor *output, Layout layout, const AttentionLayer *layer, Tensor *view) {
    *view = heads_first(output, layout);
    if (!TENSOR_FITS(view, layer->batch, layer->heads, layer->queries, layer->value_dim))
        *view = tensor_transpose(view);
    return TENSOR_FITS(view, layer->batch, layer->heads, layer->queries, layer->value_dim);
}

static Status refuse_shape(const LayerTensors *tensors, Role role, const char *wanted, Error *error) {
    const Tensor *tensor = tensors->tensors[role];
    return FAIL(error, STATUS_BAD_INPUT, "tensor '%s' has the shape %s and not %s; --tensors %s=none leaves it out",
                tensor->name, tensor_shape_text(tensor).text, wanted, role_name(role));
}

// Gives the scale of q, k or v that tensor's axes, heads-first.
static bool view_scale(const LayerTensors *tensors, Role role, Layout layout, Tensor *view) {
    const Tensor *tensor = tensors->tensors[role];
    const int head_axis = tensor->rank < 3 ? -1 : tensor->rank - (layout == LAYOUT_TOKENS_FIRST ? 2 : 3);
    if (!scale_align(reading_scale(tensors, role), tensor, head_axis, view)) return false;
    *view = heads_first(view, layout);
    return true;
}

static Status check_scales(const LayerTensors *tensors, Layout layout, Error *error) {
    const bool is_like_indexer = tensors->tensors[ROLE_Q]->rank > tensors->tensors[ROLE_K]->rank;
    for (Role role = ROLE_Q; role <= ROLE_V; role++) {
        const Tensor *scale = reading_scale(tensors, role), *tensor = tensors->tensors[role];
        if (!scale || !tensor ||
            (view_scale(tensors, role, layout, &(Tensor){0}) &&
             !(is_like_indexer && scale->rank == 1 && tensor_count(scale) > 1)))
            continue;
        return FAIL(
            error, STATUS_BAD_INPUT,
            "the scale '%s' %s does not fit '%s' %s, and there are no weights to make this an indexer; name them "
            "with --tensors weights=NAME, or leave it out with --tensors %s_scale=none",
            scale->name, tensor_shape_text(scale).text, tensor->name, tensor_shape_text(tensor).text, role_name(role));
    }
    return STATUS_OK;
}

static Status check_optional(const LayerTensors *tensors, Layout layout, const AttentionLayer *layer, Error *error) {
    const Tensor *const *all = tensors->tensors;
    Tensor view = all[ROLE_V] ? heads_first(all[ROLE_V], layout) : (Tensor){0};
    if (all[ROLE_V] && !TENSOR_FITS(&view, layer->batch, layer->kv_heads, layer->keys, layer->value_dim))
        return refuse_shape(tensors, ROLE_V, "a row for each key, of at most 1024 numbers", error);
    if (all[ROLE_OUTPUT] && !view_output(all[ROLE_OUTPUT], layout, layer, &view))
        return refuse_shape(tensors, ROLE_OUTPUT, "that of the queries", error);
    if (all[ROLE_SINK_LOGITS] && !TENSOR_FITS(all[ROLE_SINK_LOGITS], layer->heads))
        return refuse_shape(tensors, ROLE_SINK_LOGITS, "[heads]", error);
    if (all[ROLE_FIRST_KEYS] && !TENSOR_FITS(all[ROLE_FIRST_KEYS], layer->batch))
        return refuse_shape(tensors, ROLE_FIRST_KEYS, "[batch]", error);
    const Tensor *needles = all[ROLE_NEEDLES];
    if (needles && (axis(needles, 1) > layer->keys || !(TENSOR_FITS(needles, axis(needles, 1), 2) ||
                                                        TENSOR_FITS(needles, layer->batch, axis(needles, 1), 2))))
        return refuse_shape(tensors, ROLE_NEEDLES, "[count, 2]", error);
    if (all[ROLE_FIRST_KEYS] && all[ROLE_MASK])
        return FAIL(error, STATUS_BAD_INPUT,
                    "both '%s' and '%s' give the padding; leave one out with --tensors mask=none",
                    all[ROLE_FIRST_KEYS]->name, all[ROLE_MASK]->name);
    TRY(check_scales(tensors, layout, error));
    for (Role role = ROLE_KS; role <= ROLE_KE; role++)
        if (all[role])
            return FAIL(error, STATUS_BAD_INPUT,
                        "tensor '%s' belongs to an indexer, but there are no weights; name them with --tensors "
                        "weights=NAME, or leave it out with --tensors %s=none",
                        all[role]->name, role_name(role));
    return STATUS_OK;
}

Status attention_measure(const LayerTensors *tensors, const Settings *metadata, Layout *layout, AttentionLayer *layer,
                         Error *error) {
    DType type = DTYPE_F32;
    TRY(reading_common_type(tensors, ROLE_V, &type, error));
    TRY(choose_layout(tensors, layout, layer, error));
    if (tensors->tensors[ROLE_V]) layer->value_dim = (int)MIN(axis(tensors->tensors[ROLE_V], 0), MOST_DIM);
    TRY(check_optional(tensors, *layout, layer, error));
    double scale = 1 / sqrt(layer->dim), softcap = 0, window = 0;
    TRY(reading_number(metadata, "scale", 1e-20, 1e20, &scale, error));
    TRY(reading_number(metadata, "softcap", 0, 1e20, &softcap, error));
    TRY(reading_number(metadata, "window", 0, INT32_MAX, &window, error));
    if (window != floor(window))
        return FAIL(error, STATUS_BAD_INPUT, "the window of %g keys is not a whole number", window);
    layer->type = type == DTYPE_E4M3 ? DTYPE_BF16 : type;
    layer->scale = (float)scale;
    layer->softcap = (float)softcap;
    layer->window = (int)window;
    return STATUS_OK;
}

// Reads `count` integers, which a batch axis may repeat but not vary.
static Status read_shared(const Tensor *tensor, int64_t count, Arena *arena, const int32_t **integers, Error *error) {
    TRY(tensor_read_integers(tensor, arena, integers, error));
    for (int64_t i = count; i < tensor_count(tensor); i++)
        if ((*integers)[i] != (*integers)[i - count])
            return FAIL(error, STATUS_BAD_INPUT, "tensor '%s' differs between requests at %s, but a batch shares it",
                        tensor->name, tensor_place_text(tensor, i).text);
    return STATUS_OK;
}

static Status load_positions(const Tensor *tensor, Arena *arena, AttentionLayer *layer, Error *error) {
    if (!tensor) {
        int32_t *last = ARENA_NEW(arena, int32_t, layer->queries);
        TRY(arena_check(arena, error));
        for (int i = 0; i < layer->queries; i++) last[i] = layer->keys - layer->queries + i;
        layer->positions = last;
        return STATUS_OK;
    }
    TRY(read_shared(tensor, layer->queries, arena, &layer->positions, error));
    for (int i = 0; i < layer->queries; i++)
        if (layer->positions[i] < (i ? layer->positions[i - 1] : 0) || layer->positions[i] >= layer->keys)
            return FAIL(error, STATUS_BAD_INPUT,
                        "tensor '%s' holds %d at [%d], but positions run from 0 to %d and never fall", tensor->name,
                        layer->positions[i], i, layer->keys - 1);
    return STATUS_OK;
}

static Status load_needles(const Tensor *tensor, Arena *arena, AttentionLayer *layer, Error *error) {
    const int count = (int)axis(tensor, 1);
    const int32_t *ends = NULL;
    Span *needles = ARENA_NEW(arena, Span, count);
    TRY(read_shared(tensor, 2 * (int64_t)count, arena, &ends, error));
    for (int i = 0; i < count; i++, ends += 2) {
        needles[i] = (Span){.start = ends[0], .end = ends[1]};
        if (ends[0] < 0 || ends[0] >= ends[1] || ends[1] > layer->keys)
            return FAIL(error, STATUS_BAD_INPUT,
                        "needle %d of '%s' runs from %d to %d, which is no span of the %d keys", i, tensor->name,
                        ends[0], ends[1], layer->keys);
    }
    layer->needles = needles;
    layer->needle_count = count;
    return STATUS_OK;
}

// Scaled elements stay in bf16 where that is exact, and are otherwise widened to fp32.
static Status load_vectors(const LayerTensors *tensors, Layout layout, Arena *arena, AttentionLayer *layer,
                           Error *error) {
    SCOPED_ARENA(scratch);
    const void **arrays[] = {[ROLE_Q] = &layer->q, [ROLE_K] = &layer->k, [ROLE_V] = &layer->v};
    const float *scales[COUNT_OF(arrays)] = {0};
    Tensor aligned[COUNT_OF(arrays)];
    for (Role role = ROLE_Q; role <= ROLE_V; role++) {
        if (!tensors->tensors[role] || !reading_scale(tensors, role) ||
            !view_scale(tensors, role, layout, &aligned[role]))
            continue;
        TRY(scale_read(&aligned[role], &scratch, &scales[role], error));
        const int64_t count = tensor_count(&aligned[role]);
        if (count == 1 && *scales[role] == 1)
            scales[role] = NULL;
        else if (layer->type != DTYPE_BF16 || !scales_are_powers_of_two(scales[role], count))
            layer->type = DTYPE_F32;
    }
    for (Role role = ROLE_Q; role <= ROLE_V; role++) {
        if (!tensors->tensors[role]) continue;
        const Tensor view = heads_first(tensors->tensors[role], layout);
        TRY(scales[role] ? scale_apply(&view, &aligned[role], scales[role], layer->type, arena, arrays[role], error)
                         : tensor_read_floats(&view, layer->type, arena, arrays[role], error));
    }
    return STATUS_OK;
}

static Status load_visibility(const LayerTensors *tensors, Layer *loaded, Error *error) {
    SCOPED_ARENA(scratch);
    AttentionLayer *layer = &loaded->attention;
    const Tensor *const *all = tensors->tensors, *positions = all[ROLE_POSITIONS];
    Mask mask = {0};
    if (all[ROLE_MASK])
        TRY(mask_read(all[ROLE_MASK], layer->batch, layer->queries, layer->keys, &scratch, &mask, error));
    if (all[ROLE_FIRST_KEYS]) TRY(padding_of_first_keys(all[ROLE_FIRST_KEYS], layer, &scratch, &mask, error));
    if (all[ROLE_MASK] && mask.shown && positions &&
        tensor_count(positions) == (int64_t)layer->batch * layer->queries) {
        const int32_t *counted = NULL;
        TRY(tensor_read_integers(positions, &scratch, &counted, error));
        if (padding_explains_positions(&mask, layer, counted)) positions = NULL;
    }
    TRY(load_positions(positions, &loaded->arena, layer, error));
    return mask.shown ? padding_apply(&mask, positions != NULL, loaded, error) : STATUS_OK;
}

Status attention_load(const LayerTensors *tensors, Layout layout, Layer *loaded, Error *error) {
    const Tensor *const *all = tensors->tensors;
    AttentionLayer *layer = &loaded->attention;
    const void *output = NULL, *sink_logits = NULL;
    Tensor view;
    TRY(load_vectors(tensors, layout, &loaded->arena, layer, error));
    if (all[ROLE_OUTPUT] && view_output(all[ROLE_OUTPUT], layout, layer, &view))
        TRY(tensor_read_floats(&view, DTYPE_F32, &loaded->arena, &output, error));
    if (all[ROLE_SINK_LOGITS])
        TRY(tensor_read_floats(all[ROLE_SINK_LOGITS], DTYPE_F32, &loaded->arena, &sink_logits, error));
    layer->output = output;
    layer->sink_logits = sink_logits;
    if (all[ROLE_NEEDLES]) TRY(load_needles(all[ROLE_NEEDLES], &loaded->arena, layer, error));
    return load_visibility(tensors, loaded, error);
}
