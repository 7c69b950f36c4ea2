#include "engine/workloads/formats/mask.h"

#include <stdio.h>
#include <string.h>

#include "engine/workloads/formats/tensor_name.h"

static const float HIDING_LOGIT = -9000; // BERT's -10000 is the mildest in use, and bf16 rounds it

// A mask that is added to the logits shows with 0, and any other shows with 1.
static Status read_shown(const Tensor *tensor, bool *shown, Error *error) {
    SCOPED_ARENA(scratch);
    const int64_t count = tensor_count(tensor);
    float *values = NULL;
    TRY(tensor_read_unchecked(tensor, &scratch, &values, error));
    bool is_additive = tensor->element <= ELEMENT_F64;
    for (int64_t i = 0; i < count; i++) is_additive &= values[i] != 1;
    for (int64_t i = 0; i < count; i++) {
        shown[i] = values[i] == (is_additive ? 0.0F : 1.0F);
        if (shown[i] || (is_additive ? values[i] <= HIDING_LOGIT : values[i] == 0)) continue;
        char cause[sizeof(AxesText) + 96];
        snprintf(cause, sizeof cause, "holds %g at %s, which neither shows nor hides a key", values[i],
                 tensor_place_text(tensor, i).text);
        return mask_refuse(tensor->name, cause, error);
    }
    return STATUS_OK;
}

// In a "padding_mask", some libraries mark the padding and others the rest. A request without padding tells which.
static Status settle_sense(const Tensor *tensor, bool *shown, Error *error) {
    const int64_t count = tensor_count(tensor), keys = tensor->rank ? tensor->shape[tensor->rank - 1] : 1;
    for (const bool *row = shown; row < shown + count; row += keys) {
        if (memchr(row, !*row, (size_t)keys)) continue;
        const bool marks_padding = !*row;
        for (int64_t i = 0; i < count && marks_padding; i++) shown[i] = !shown[i];
        return STATUS_OK;
    }
    return mask_refuse(tensor->name, "may mark the padding or the rest: call it attention_mask, with 0 for padding",
                       error);
}

Status mask_read(const Tensor *tensor, int batch, int queries, int keys, Arena *arena, Mask *mask, Error *error) {
    const int64_t count = tensor_count(tensor), *shape = tensor->shape;
    const int rank = tensor->rank;
    bool *shown = ARENA_NEW(arena, bool, count);
    TRY(arena_check(arena, error));
    TRY(read_shown(tensor, shown, error));
    if (count && name_has_word(tensor->name, "padding")) TRY(settle_sense(tensor, shown, error));
    *mask = (Mask){.name = tensor->name};
    if (!memchr(shown, false, (size_t)count)) return STATUS_OK;

    const bool has_rows = rank > 2 || (rank == 2 && shape[0] != batch);
    const int64_t rows = has_rows ? shape[rank - 2] : 1, heads = rank == 4 ? shape[1] : 1;
    const int64_t requests = rank > (has_rows ? 2 : 1) ? shape[0] : 1;
    if (rank < 1 || rank > 4 || shape[rank - 1] != keys || (rows != 1 && rows != queries) ||
        (requests != 1 && requests != batch)) {
        char cause[sizeof(AxesText) + 128];
        snprintf(cause, sizeof cause, "has the shape %s, and not [%d, %d] or [%d, 1, %d, %d]",
                 tensor_shape_text(tensor).text, batch, keys, batch, queries, keys);
        return mask_refuse(tensor->name, cause, error);
    }
    const size_t size = (size_t)rows * keys;
    for (int64_t request = 0; request < requests; request++) {
        const bool *first = shown + request * heads * size;
        for (int64_t head = 1; head < heads; head++)
            if (memcmp(first, first + head * size, size) != 0)
                return mask_refuse(tensor->name, "differs between heads", error);
        memmove(shown + request * size, first, size);
    }
    *mask = (Mask){.name = tensor->name, .batch = (int)requests, .rows = (int)rows, .keys = keys, .shown = shown};
    return STATUS_OK;
}
