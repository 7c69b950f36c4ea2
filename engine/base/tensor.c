// The shapes of tensors. tensor_read.c reads their elements.
#include "engine/base/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const int64_t MOST_ELEMENTS = INT64_C(1) << 44;

static const struct {
    const char *name;
    size_t size;
} ELEMENTS[] = {
    [ELEMENT_F32] = {"F32", 4},      [ELEMENT_F16] = {"F16", 2},   [ELEMENT_BF16] = {"BF16", 2},
    [ELEMENT_E4M3] = {"F8_E4M3", 1}, [ELEMENT_F64] = {"F64", 8},   [ELEMENT_U8] = {"U8", 1},
    [ELEMENT_I8] = {"I8", 1},        [ELEMENT_I16] = {"I16", 2},   [ELEMENT_U16] = {"U16", 2},
    [ELEMENT_I32] = {"I32", 4},      [ELEMENT_U32] = {"U32", 4},   [ELEMENT_I64] = {"I64", 8},
    [ELEMENT_U64] = {"U64", 8},      [ELEMENT_BOOL] = {"BOOL", 1}, [ELEMENT_OTHER] = {"other", 0},
};

size_t element_size(Element element) {
    return ELEMENTS[element].size;
}

const char *element_name(Element element) {
    return ELEMENTS[element].name;
}

Tensor tensor_wrap(const char *name, Element element, const void *data, int rank, const int64_t *shape) {
    Tensor tensor = {.name = name, .element = element, .rank = rank, .storage.bytes = data};
    for (int axis = 0; axis < rank; axis++) tensor.shape[axis] = shape[axis];
    tensor_pack(&tensor, false);
    tensor.storage.size = (uint64_t)tensor_count(&tensor) * element_size(element);
    return tensor;
}

void tensor_pack(Tensor *tensor, bool fortran) {
    uint64_t stride = 1; // may wrap, for a shape that tensor_check then refuses
    for (int i = 0; i < tensor->rank; i++) {
        const int axis = fortran ? i : tensor->rank - 1 - i;
        tensor->strides[axis] = (int64_t)stride;
        stride *= (uint64_t)tensor->shape[axis];
    }
}

Status tensor_check(const Tensor *tensor, Error *error) {
    double extent = 1, last = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] > 0) extent *= (double)tensor->shape[axis];
        if (tensor->shape[axis] < 0 || tensor->strides[axis] < 0 || tensor->strides[axis] > MOST_ELEMENTS ||
            extent > (double)MOST_ELEMENTS)
            return FAIL(error, STATUS_BAD_INPUT, "tensor '%s' has the impossible shape %s", tensor->name,
                        tensor_shape_text(tensor).text);
        last += (double)(tensor->shape[axis] - 1) * (double)tensor->strides[axis];
    }
    const double end = (double)tensor->offset + (last + 1) * (double)element_size(tensor->element);
    if (tensor_count(tensor) == 0 || (end <= (double)tensor->storage.size && end < 0x1p53)) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "tensor '%s' is truncated: it needs %.0f bytes and there are %" PRIu64,
                tensor->name, end, tensor->storage.size);
}

int64_t tensor_count(const Tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= tensor->shape[axis];
    return count;
}

static void swap_before_last(int64_t *axes, int rank) {
    const int64_t first = axes[rank - 3];
    axes[rank - 3] = axes[rank - 2];
    axes[rank - 2] = first;
}

Tensor tensor_transpose(const Tensor *tensor) {
    Tensor view = *tensor;
    if (view.rank < 3) return view;
    swap_before_last(view.shape, view.rank);
    swap_before_last(view.strides, view.rank);
    view.transposed = !view.transposed;
    return view;
}

bool tensor_fits(const Tensor *tensor, int rank, const int64_t *shape) {
    for (int ours = 0, theirs = 0;; ours++, theirs++) {
        while (ours < tensor->rank && tensor->shape[ours] == 1) ours++;
        while (theirs < rank && shape[theirs] == 1) theirs++;
        if (ours == tensor->rank || theirs == rank) return ours == tensor->rank && theirs == rank;
        if (tensor->shape[ours] != shape[theirs]) return false;
    }
}

static AxesText axes_text(const Tensor *tensor, int64_t axes[MOST_AXES]) {
    if (tensor->transposed) swap_before_last(axes, tensor->rank);
    AxesText spelled = {"["};
    size_t used = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        used += (size_t)snprintf(spelled.text + used, sizeof spelled.text - used, "%s%" PRId64, axis ? ", " : "",
                                 axes[axis]);
    spelled.text[used] = ']';
    return spelled;
}

AxesText tensor_shape_text(const Tensor *tensor) {
    int64_t axes[MOST_AXES];
    memcpy(axes, tensor->shape, sizeof axes);
    return axes_text(tensor, axes);
}

AxesText tensor_place_text(const Tensor *tensor, int64_t index) {
    int64_t axes[MOST_AXES] = {0};
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        axes[axis] = index % tensor->shape[axis];
        index /= tensor->shape[axis];
    }
    return axes_text(tensor, axes);
}
