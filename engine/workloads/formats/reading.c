// What attention and indexer files have in common.
#include "engine/workloads/formats/reading.h"

#include <inttypes.h>
#include <stdlib.h>

#include "engine/base/numbers.h"
#include "engine/workloads/formats/tensor_name.h"

const Tensor *reading_scale(const LayerTensors *layer, Role role) {
    const Tensor *of_keys = layer->tensors[ROLE_K_SCALE], *of_values = layer->tensors[ROLE_V_SCALE];
    if (!layer->tensors[role] || layer->tensors[ROLE_WEIGHTS]) return NULL;
    if (role != ROLE_V) return role == ROLE_Q ? layer->tensors[ROLE_Q_SCALE] : of_keys;
    return !of_values && of_keys && name_has_word(of_keys->name, "kv") ? of_keys : of_values;
}

// Like FP8, scaled integers of eight bits fit every wider type.
static Element element_of(const LayerTensors *layer, Role role) {
    const Element element = layer->tensors[role]->element;
    return element == ELEMENT_I8 && reading_scale(layer, role) ? ELEMENT_E4M3 : element;
}

Status reading_common_type(const LayerTensors *layer, Role last, DType *type, Error *error) {
    const Element first = element_of(layer, ROLE_Q);
    *type = first <= ELEMENT_E4M3 ? (DType)first : DTYPE_F32;
    for (Role role = ROLE_Q; role <= last; role++) {
        const Tensor *tensor = layer->tensors[role];
        if (role > ROLE_K && !tensor) continue;
        const Element element = element_of(layer, role);
        if (element > ELEMENT_F64)
            return FAIL(error, STATUS_BAD_INPUT,
                        "tensor '%s' has type %s, but %s must be fp64, fp32, fp16, bf16, e4m3, or int8 with a scale",
                        tensor->name, element_name(tensor->element), role_name(role));
        if (tensor->rank < 2 || tensor_count(tensor) == 0)
            return FAIL(error, STATUS_BAD_INPUT, "tensor '%s' has the shape %s, which holds no tokens", tensor->name,
                        tensor_shape_text(tensor).text);
        if (element == (Element)*type || element == ELEMENT_E4M3) continue;
        *type = *type == DTYPE_E4M3 && element != ELEMENT_F64 ? (DType)element : DTYPE_F32;
    }
    const Tensor *q = layer->tensors[ROLE_Q], *k = layer->tensors[ROLE_K];
    if (q->shape[q->rank - 1] == k->shape[k->rank - 1]) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "queries '%s' have dimension %" PRId64 " but keys '%s' have %" PRId64, q->name,
                q->shape[q->rank - 1], k->name, k->shape[k->rank - 1]);
}

Status reading_check_limits(int64_t batch, int64_t heads, int64_t queries, int64_t keys, int64_t dim, Error *error) {
    const struct {
        const char *name;
        int64_t size, limit;
    } sizes[] = {{"requests", batch, MOST_BATCH},
                 {"heads", heads, MOST_HEADS},
                 {"queries", queries, MOST_KEYS},
                 {"keys", keys, MOST_KEYS},
                 {"dimensions", dim, MOST_DIM}};
    for (int i = 0; i < COUNT_OF(sizes); i++)
        if (sizes[i].size > sizes[i].limit)
            return FAIL(error, STATUS_BAD_INPUT, "%" PRId64 " %s are over the limit of %" PRId64, sizes[i].size,
                        sizes[i].name, sizes[i].limit);
    return STATUS_OK;
}

Status reading_number(const Settings *metadata, const char *name, double low, double high, double *number,
                      Error *error) {
    const char *text = settings_get(metadata, name);
    if (!text || param_word_index("None|none|null", text) >= 0) return STATUS_OK;
    char *end = NULL;
    *number = strtod(text, &end);
    if (end != text && !*end && *number >= low && *number <= high) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "the metadata gives '%s' as %s, which must be from %g to %g", text, name, low,
                high);
}
