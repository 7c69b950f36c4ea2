// Reads the elements of tensors, whatever their type, strides and byte order.
#include <math.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/base/tensor.h"

enum { BLOCK = 4096 };

Status storage_copy(const Storage *storage, uint64_t offset, uint64_t size, void *to, Error *error) {
    if (!storage->bytes) return storage->fetch(storage, offset, size, to, error);
    memcpy(to, storage->bytes + offset, size);
    return STATUS_OK;
}

static uint64_t span_bytes(const Tensor *tensor) {
    int64_t last = 0;
    for (int axis = 0; axis < tensor->rank; axis++) last += (tensor->shape[axis] - 1) * tensor->strides[axis];
    return tensor_count(tensor) ? (uint64_t)(last + 1) * element_size(tensor->element) : 0;
}

// Finds the first element, fetching the span into the arena if it is not in memory.
static Status locate(const Tensor *tensor, Arena *arena, const uint8_t **first, Error *error) {
    if (tensor->element == ELEMENT_OTHER)
        return FAIL(error, STATUS_BAD_INPUT, "tensor '%s' has an element type that is not supported", tensor->name);
    if (tensor->storage.bytes) {
        *first = tensor->storage.bytes + tensor->offset;
        return STATUS_OK;
    }
    const uint64_t size = span_bytes(tensor);
    uint8_t *fetched = ARENA_NEW(arena, uint8_t, size);
    TRY(arena_check(arena, error));
    *first = fetched;
    return tensor->storage.fetch(&tensor->storage, tensor->offset, size, fetched, error);
}

static int64_t element_offset(const Tensor *tensor, int64_t index) {
    int64_t offset = 0;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        offset += index % tensor->shape[axis] * tensor->strides[axis];
        index /= tensor->shape[axis];
    }
    return offset * (int64_t)element_size(tensor->element);
}

static double decode(const Tensor *tensor, const uint8_t *bytes) {
    union {
        uint8_t bytes[8];
        int8_t i8;
        int16_t i16;
        int32_t i32;
        int64_t i64;
        uint64_t u64;
        double f64;
    } item = {0};
    const size_t size = element_size(tensor->element);
    for (size_t i = 0; i < size; i++) item.bytes[i] = bytes[tensor->big_endian ? size - 1 - i : i];
    float widened = 0;
    switch (tensor->element) {
    case ELEMENT_F64: return item.f64;
    case ELEMENT_I8: return item.i8;
    case ELEMENT_I16: return item.i16;
    case ELEMENT_I32: return item.i32;
    case ELEMENT_I64: return (double)item.i64;
    case ELEMENT_BOOL:
    case ELEMENT_U8:
    case ELEMENT_U16:
    case ELEMENT_U32:
    case ELEMENT_U64: return (double)item.u64;
    default: dtype_to_float((DType)tensor->element, item.bytes, 0, 1, &widened); return widened;
    }
}

static bool is_usable_in_place(const Tensor *tensor, DType type) {
    Tensor packed = *tensor;
    tensor_pack(&packed, false);
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] > 1 && tensor->strides[axis] != packed.strides[axis]) return false;
    const uint8_t *bytes = tensor->storage.bytes;
    return tensor->element == (Element)type && !tensor->big_endian &&
           (!bytes || (uintptr_t)(bytes + tensor->offset) % dtype_size(type) == 0);
}

static void convert(const Tensor *tensor, const uint8_t *first, DType type, uint8_t *to) {
    const int64_t count = tensor_count(tensor), width = tensor->rank ? tensor->shape[tensor->rank - 1] : 1;
    const int64_t step = (tensor->rank ? tensor->strides[tensor->rank - 1] : 1) * element_size(tensor->element);
    const size_t size = dtype_size(type);
    const bool verbatim = tensor->element == (Element)type && !tensor->big_endian && step == (int64_t)size;
    const int64_t rows = width ? count / width : 0;
#pragma omp parallel for if (count > BLOCK * 16)
    for (int64_t row = 0; row < rows; row++) {
        const uint8_t *from = first + element_offset(tensor, row * width);
        if (verbatim) memcpy(to + row * width * size, from, width * size);
        for (int64_t i = 0; !verbatim && i < width; i++) {
            const float value = (float)decode(tensor, from + i * step);
            dtype_from_float(type, &value, 1, to, row * width + i);
        }
    }
}

static Status check_finite(const Tensor *tensor, DType type, const void *floats, Error *error) {
    const int64_t count = tensor_count(tensor);
    int64_t bad = count;
#pragma omp parallel for reduction(min : bad) if (count > BLOCK * 16)
    for (int64_t first = 0; first < count; first += BLOCK) {
        float block[BLOCK];
        const int size = (int)MIN(BLOCK, count - first);
        dtype_to_float(type, floats, first, size, block);
        int faults = 0;
#pragma omp simd reduction(+ : faults)
        for (int i = 0; i < size; i++) faults += !(fabsf(block[i]) < INFINITY);
        for (int i = 0; faults && i < size; i++)
            if (!isfinite(block[i])) bad = MIN(bad, first + i);
    }
    if (bad == count) return STATUS_OK;
    float value = 0;
    dtype_to_float(type, floats, bad, 1, &value);
    return FAIL(error, STATUS_BAD_INPUT, "tensor '%s' holds %s at %s", tensor->name, isnan(value) ? "NaN" : "infinity",
                tensor_place_text(tensor, bad).text);
}

Status tensor_read_floats(const Tensor *tensor, DType type, Arena *arena, const void **floats, Error *error) {
    SCOPED_ARENA(scratch);
    const bool in_place = is_usable_in_place(tensor, type);
    const uint8_t *first = NULL;
    TRY(locate(tensor, in_place ? arena : &scratch, &first, error));
    *floats = first;
    if (!in_place) {
        uint8_t *converted = arena_allocate(arena, &host_allocator, tensor_count(tensor), dtype_size(type));
        TRY(arena_check(arena, error));
        convert(tensor, first, type, converted);
        *floats = converted;
    }
    return check_finite(tensor, type, *floats, error);
}

Status tensor_read_unchecked(const Tensor *tensor, Arena *arena, float **floats, Error *error) {
    SCOPED_ARENA(scratch);
    const uint8_t *first = NULL;
    TRY(locate(tensor, &scratch, &first, error));
    *floats = ARENA_NEW(arena, float, tensor_count(tensor));
    TRY(arena_check(arena, error));
    convert(tensor, first, DTYPE_F32, (uint8_t *)*floats);
    return STATUS_OK;
}

Status tensor_read_integers(const Tensor *tensor, Arena *arena, const int32_t **integers, Error *error) {
    SCOPED_ARENA(scratch);
    const uint8_t *first = NULL;
    TRY(locate(tensor, &scratch, &first, error));
    const int64_t count = tensor_count(tensor);
    int32_t *whole = ARENA_NEW(arena, int32_t, count);
    TRY(arena_check(arena, error));
    for (int64_t i = 0; i < count; i++) {
        const double value = decode(tensor, first + element_offset(tensor, i));
        if (!(fabs(value) <= INT32_MAX) || value != floor(value))
            return FAIL(error, STATUS_BAD_INPUT, "tensor '%s' holds %g at %s, where a 32-bit whole number belongs",
                        tensor->name, value, tensor_place_text(tensor, i).text);
        whole[i] = (int32_t)value;
    }
    *integers = whole;
    return STATUS_OK;
}

Status tensor_read_scalar(const Tensor *tensor, double *number, Error *error) {
    SCOPED_ARENA(scratch);
    const uint8_t *first = NULL;
    TRY(locate(tensor, &scratch, &first, error));
    *number = decode(tensor, first);
    return STATUS_OK;
}
