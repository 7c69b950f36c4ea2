// A named, strided array as a file holds it. Every container is read into these, and only then given a meaning.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "engine/base/arena.h"
#include "engine/base/dtype.h"

// The first four are the values of DType.
typedef enum {
    ELEMENT_F32 = DTYPE_F32,
    ELEMENT_F16 = DTYPE_F16,
    ELEMENT_BF16 = DTYPE_BF16,
    ELEMENT_E4M3 = DTYPE_E4M3,
    ELEMENT_F64,
    ELEMENT_U8,
    ELEMENT_I8,
    ELEMENT_I16,
    ELEMENT_U16,
    ELEMENT_I32,
    ELEMENT_U32,
    ELEMENT_I64,
    ELEMENT_U64,
    ELEMENT_BOOL,
    ELEMENT_OTHER, // listed, but never read
} Element;

enum { MOST_AXES = 8 };

// Bytes that are in memory, or that `fetch` copies out of a file or an archive when they are needed.
typedef struct Storage {
    uint64_t size;
    const uint8_t *bytes;
    Status (*fetch)(const struct Storage *, uint64_t offset, uint64_t size, void *to, Error *);
    void *archive; // or the open file
    uint64_t entry;
} Storage;

// The caller has checked that the bytes lie within the storage.
Status storage_copy(const Storage *storage, uint64_t offset, uint64_t size, void *to, Error *error);

typedef struct {
    const char *name;
    Element element;
    bool big_endian;
    bool transposed; // by tensor_transpose
    bool is_object;  // a NumPy value or a list of numbers in a pickle, of which only the name is known
    bool is_nested;  // it is an attribute of an object in a pickle, such as a cache of transformers
    int rank;
    int64_t shape[MOST_AXES];
    int64_t strides[MOST_AXES]; // in elements, never negative
    uint64_t offset;            // in bytes, of the first element
    Storage storage;
} Tensor;

// Wraps a contiguous array, as in TENSOR("q", ELEMENT_F32, q, heads, queries, dim).
#define TENSOR(name, element, data, ...)                                                                               \
    tensor_wrap((name), (element), (data), (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)),                  \
                (int64_t[]){__VA_ARGS__})
Tensor tensor_wrap(const char *name, Element element, const void *data, int rank, const int64_t *shape);

size_t element_size(Element element);
const char *element_name(Element element); // as safetensors spells it

// Gives the shape the strides of C order, or of Fortran order.
void tensor_pack(Tensor *tensor, bool fortran);

// Refuses a shape that is negative or too large, or that reaches outside the storage. Call it before any of the rest.
Status tensor_check(const Tensor *tensor, Error *error);

int64_t tensor_count(const Tensor *tensor);

// Swaps the two axes before the last, which turns tokens-first into heads-first and back.
Tensor tensor_transpose(const Tensor *tensor);

// Whether the shapes are equal once axes of length 1 are left out of both.
#define TENSOR_FITS(tensor, ...)                                                                                       \
    tensor_fits((tensor), (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), (int64_t[]){__VA_ARGS__})
bool tensor_fits(const Tensor *tensor, int rank, const int64_t *shape);

typedef struct {
    char text[MOST_AXES * 22 + 1];
} AxesText;

// Such as "[2, 96, 32]", in the file's order of axes: the shape, or the place of the `index`-th element.
AxesText tensor_shape_text(const Tensor *tensor);
AxesText tensor_place_text(const Tensor *tensor, int64_t index);

// The elements as a contiguous array of `type`, aligned to its size: in place if they lie so, or else in the arena.
// NaN and infinity are refused with their place.
Status tensor_read_floats(const Tensor *tensor, DType type, Arena *arena, const void **floats, Error *error);

// The elements as they are, NaN and infinity too, in the arena.
Status tensor_read_unchecked(const Tensor *tensor, Arena *arena, float **floats, Error *error);

// Refuses anything but whole numbers that fit.
Status tensor_read_integers(const Tensor *tensor, Arena *arena, const int32_t **integers, Error *error);

// The first element of any numeric type.
Status tensor_read_scalar(const Tensor *tensor, double *number, Error *error);
