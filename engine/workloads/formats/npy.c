#include "engine/workloads/formats/npy.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"

enum { MAGIC_SIZE = 6, PREAMBLE_SIZE = 12, MOST_HEADER_BYTES = 65535 };

static const struct {
    const char *code;
    Element element;
} TYPES[] = {{"f2", ELEMENT_F16}, {"f4", ELEMENT_F32}, {"f8", ELEMENT_F64}, {"u1", ELEMENT_U8},
             {"i1", ELEMENT_I8},  {"i2", ELEMENT_I16}, {"u2", ELEMENT_U16}, {"i4", ELEMENT_I32},
             {"u4", ELEMENT_U32}, {"i8", ELEMENT_I64}, {"u8", ELEMENT_U64}, {"b1", ELEMENT_BOOL}};

static Status copy_out(const Storage *file, uint64_t offset, uint64_t size, void *to, Error *error) {
    if (offset + size > file->size) return FAIL(error, STATUS_BAD_INPUT, "the array is truncated in its header");
    return storage_copy(file, offset, size, to, error);
}

// The text of a key's value and all after it; "" if the key is absent.
static const char *value_of(const char *header, const char *key) {
    const char *found = strstr(header, key);
    return found ? found + strlen(key) + strspn(found + strlen(key), "'\": ") : "";
}

static void parse_type(const char *description, Tensor *tensor) {
    tensor->element = ELEMENT_OTHER;
    tensor->big_endian = *description == '>';
    if (*description && strchr("<>|=", *description)) description++;
    for (int i = 0; i < COUNT_OF(TYPES); i++)
        if (strncmp(description, TYPES[i].code, 2) == 0 && strspn(description + 2, "'\""))
            tensor->element = TYPES[i].element;
}

static bool parse_shape(const char *text, Tensor *tensor) {
    if (*text++ != '(') return false;
    for (char *end; *(text += strspn(text, ", L")) != ')'; text = end) {
        if (tensor->rank == MOST_AXES) return false;
        tensor->shape[tensor->rank++] = strtoll(text, &end, 10);
        if (end == text) return false;
    }
    return true;
}

Status npy_read(TensorSet *set, const char *name, const Storage *file, Error *error) {
    uint8_t preamble[PREAMBLE_SIZE];
    TRY(copy_out(file, 0, sizeof preamble, preamble, error));
    const int version = preamble[MAGIC_SIZE];
    if (memcmp(preamble, NPY_MAGIC, MAGIC_SIZE) != 0 || version < 1 || version > 3)
        return FAIL(error, STATUS_BAD_INPUT, "this is not a NumPy array of format 1, 2 or 3");
    const size_t length_size = version == 1 ? 2 : 4, start = MAGIC_SIZE + 2 + length_size;
    uint32_t length = 0;
    memcpy(&length, preamble + MAGIC_SIZE + 2, length_size);
    if (length > MOST_HEADER_BYTES)
        return FAIL(error, STATUS_BAD_INPUT, "the array's header is over the limit of %d bytes", MOST_HEADER_BYTES);
    SCOPED_ARENA(scratch);
    char *header = ARENA_NEW(&scratch, char, length + 1);
    TRY(arena_check(&scratch, error));
    TRY(copy_out(file, start, length, header, error));
    Tensor tensor = {.name = name, .offset = start + length, .storage = *file};
    const char *type = value_of(header, "descr"),
               *fields_end = strrchr(header, ']'); // of a structured type, whose fields may have any name
    const char *rest = fields_end ? fields_end : header, *order = value_of(rest, "fortran_order");
    if (!*type || (*order != 'T' && *order != 'F') || !parse_shape(value_of(rest, "shape"), &tensor))
        return FAIL(error, STATUS_BAD_INPUT, "the array's header lacks a type, an order or a shape of at most %d axes",
                    MOST_AXES);
    parse_type(type, &tensor);
    tensor_pack(&tensor, *order == 'T');
    return tensor_set_add(set, &tensor, error);
}
