#include "engine/workloads/formats/scales.h"

#include <math.h>

#include "engine/base/limits.h"

bool scale_align(const Tensor *scale, const Tensor *tensor, int head_axis, Tensor *aligned) {
    const int rank = tensor->rank;
    const int64_t count = tensor_count(scale);
    const bool is_by_head = scale->rank == 1 && head_axis >= 0 && count == tensor->shape[head_axis];
    if (count == 0 || (count > 1 && !is_by_head && scale->rank != rank && scale->rank != rank - 1)) return false;
    *aligned = *scale;
    aligned->rank = rank;
    for (int axis = 0; axis < rank; axis++) {
        const int own = count == 1 ? -1 : is_by_head ? (axis == head_axis ? 0 : -1) : axis < scale->rank ? axis : -1;
        const int64_t length = aligned->shape[axis] = own < 0 ? 1 : scale->shape[own];
        aligned->strides[axis] = own < 0 ? 0 : scale->strides[own];
        if (axis == rank - 1 ? tensor->shape[axis] % length != 0 : length != 1 && length != tensor->shape[axis])
            return false;
    }
    return true;
}

Status scale_read(const Tensor *scale, Arena *arena, const float **scales, Error *error) {
    const void *floats = NULL;
    TRY(tensor_read_floats(scale, DTYPE_F32, arena, &floats, error));
    *scales = floats;
    for (int64_t i = 0; i < tensor_count(scale); i++)
        if ((*scales)[i] <= 0)
            return FAIL(error, STATUS_BAD_INPUT, "tensor '%s' holds %g at %s, but scales are positive", scale->name,
                        (*scales)[i], tensor_place_text(scale, i).text);
    return STATUS_OK;
}

bool scales_are_powers_of_two(const float *scales, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (frexpf(scales[i], &(int){0}) != 0.5F) return false;
    return true;
}

// Where the scales of one of the tensor's rows start.
static int64_t scale_row(const Tensor *tensor, const Tensor *aligned, int64_t row) {
    int64_t place = 0, pitch = aligned->shape[tensor->rank - 1];
    for (int axis = tensor->rank - 2; axis >= 0; axis--) {
        if (aligned->shape[axis] > 1) place += row % tensor->shape[axis] * pitch;
        row /= tensor->shape[axis];
        pitch *= aligned->shape[axis];
    }
    return place;
}

Status scale_apply(const Tensor *tensor, const Tensor *aligned, const float *scales, DType type, Arena *arena,
                   const void **floats, Error *error) {
    SCOPED_ARENA(scratch);
    const void *stored = NULL;
    const int64_t dim = tensor->shape[tensor->rank - 1], block = dim / aligned->shape[tensor->rank - 1],
                  rows = tensor_count(tensor) / dim;
    TRY(tensor_read_floats(tensor, type, &scratch, &stored, error));
    void *scaled = arena_allocate(arena, &host_allocator, (size_t)tensor_count(tensor), dtype_size(type));
    TRY(arena_check(arena, error));
    int overflows = 0;
#pragma omp parallel for reduction(| : overflows) if (rows > 1024)
    for (int64_t row = 0; row < rows; row++) {
        float items[MOST_DIM];
        const float *own = scales + scale_row(tensor, aligned, row);
        dtype_to_float(type, stored, (size_t)(row * dim), (size_t)dim, items);
        for (int64_t i = 0; i < dim; i++) {
            items[i] *= own[i / block];
            overflows |= !isfinite(items[i]);
        }
        dtype_from_float(type, items, (size_t)dim, scaled, (size_t)(row * dim));
    }
    *floats = scaled;
    if (!overflows) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "tensor '%s' overflows when '%s' is applied", tensor->name, aligned->name);
}
