#include "engine/workloads/formats/safetensors.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/workloads/formats/constants.h"
#include "engine/workloads/formats/pending_file.h"

enum { LENGTH_SIZE = 8, MOST_HEADER_BYTES = 100000000, ALIGNMENT = 64 };

static Element element_named(const char *name) {
    Element element = 0;
    while (element < ELEMENT_OTHER && strcmp(element_name(element), name) != 0) element++;
    return element;
}

static Status read_entry(TensorSet *set, const char *name, json_t *entry, const Storage *file, uint64_t start,
                         Error *error) {
    const uint64_t data_size = file->size - start;
    const char *type = NULL;
    json_t *shape = NULL;
    json_int_t begin = 0, end = 0;
    if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &type, "shape", &shape, "data_offsets", &begin, &end) != 0 ||
        !json_is_array(shape) || begin < 0 || end < begin)
        return FAIL(error, STATUS_BAD_INPUT, "the header's entry for '%s' lacks a dtype, shape or offsets", name);
    if (json_array_size(shape) > MOST_AXES)
        return FAIL(error, STATUS_BAD_INPUT, "tensor '%s' has over %d axes", name, MOST_AXES);
    if ((uint64_t)end > data_size)
        return FAIL(error, STATUS_BAD_INPUT,
                    "the file is truncated: tensor '%s' ends at byte %lld of the data, and there are %" PRIu64, name,
                    (long long)end, data_size);
    Tensor tensor = {.name = name, .element = element_named(type), .rank = (int)json_array_size(shape)};
    tensor.storage = *file;
    tensor.offset = start + begin;
    const uint64_t size = end - begin;
    for (int axis = 0; axis < tensor.rank; axis++) {
        const json_t *length = json_array_get(shape, axis);
        tensor.shape[axis] = json_is_integer(length) ? json_integer_value(length) : -1;
    }
    tensor_pack(&tensor, false);
    TRY(tensor_set_add(set, &tensor, error));
    if (tensor.element != ELEMENT_OTHER && tensor_count(&tensor) * element_size(tensor.element) != size)
        return FAIL(error, STATUS_BAD_INPUT, "tensor '%s' has %" PRIu64 " bytes, which is not the size of %s %s", name,
                    size, type, tensor_shape_text(&tensor).text);
    return STATUS_OK;
}

static Status read_metadata(TensorSet *set, json_t *metadata, Error *error) {
    const char *name;
    json_t *value;
    json_object_foreach(metadata, name, value) {
        if (json_is_string(value)) TRY(tensor_set_note(set, name, json_string_value(value), error));
    }
    return STATUS_OK;
}

static uint64_t size_of(const Tensor *tensor) {
    return tensor_count(tensor) * element_size(tensor->element);
}

static int compare_starts(const void *a, const void *b) {
    const uint64_t first = (*(const Tensor *const *)a)->offset, second = (*(const Tensor *const *)b)->offset;
    return (first > second) - (first < second);
}

// The format gives each byte to one tensor, so a writer that reuses some has its offsets wrong.
static Status check_apart(const Tensor *tensors, int count, Error *error) {
    SCOPED_ARENA(arena);
    const Tensor **sorted = ARENA_NEW(&arena, const Tensor *, count);
    TRY(arena_check(&arena, error));
    int filled = 0;
    for (int i = 0; i < count; i++)
        if (size_of(&tensors[i])) sorted[filled++] = &tensors[i];
    qsort((void *)sorted, filled, sizeof(const Tensor *), compare_starts);
    for (int i = 1; i < filled; i++)
        if (sorted[i - 1]->offset + size_of(sorted[i - 1]) > sorted[i]->offset)
            return FAIL(error, STATUS_BAD_INPUT, "tensors '%s' and '%s' overlap", sorted[i - 1]->name, sorted[i]->name);
    return STATUS_OK;
}

Status safetensors_read(TensorSet *set, const Storage *file, Error *error) {
    uint64_t length = 0;
    if (file->size < LENGTH_SIZE) return FAIL(error, STATUS_BAD_INPUT, "the file is truncated before its header");
    TRY(storage_copy(file, 0, LENGTH_SIZE, &length, error));
    if (length > MOST_HEADER_BYTES)
        return FAIL(error, STATUS_BAD_INPUT, "the header is over the limit of %d bytes", MOST_HEADER_BYTES);
    if (length > file->size - LENGTH_SIZE) return FAIL(error, STATUS_BAD_INPUT, "the file is truncated in its header");
    SCOPED_ARENA(scratch);
    char *text = ARENA_NEW(&scratch, char, length);
    TRY(arena_check(&scratch, error));
    TRY(storage_copy(file, LENGTH_SIZE, length, text, error));
    json_error_t fault;
    json_auto_t *header = json_loadb(text, length, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &fault);
    if (!json_is_object(header))
        return FAIL(error, STATUS_BAD_INPUT, "the header is not a JSON object: %s", header ? "an array" : fault.text);
    set->format = "safetensors";
    const char *name;
    json_t *entry;
    const int first = set->count;
    json_object_foreach(header, name, entry) {
        TRY(strcmp(name, "__metadata__") == 0 ? read_metadata(set, entry, error)
                                              : read_entry(set, name, entry, file, LENGTH_SIZE + length, error));
    }
    return set->count > first ? check_apart(set->tensors + first, set->count - first, error) : STATUS_OK;
}

// Wider elements come first, which keeps every tensor aligned without the gaps that the format forbids.
static void order_by_width(const Tensor *tensors, int count, const Tensor **ordered) {
    for (size_t size = 8; size; size /= 2)
        for (int i = 0; i < count; i++)
            if (element_size(tensors[i].element) == size) *ordered++ = &tensors[i];
}

static char *spell_header(const Tensor *const *tensors, int count, const Settings *metadata) {
    json_auto_t *header = json_object();
    if (metadata && metadata->used) {
        json_t *notes = json_object();
        for (Setting each = {0}; settings_next(metadata, &each);)
            json_object_set_new(notes, each.name, json_string(each.value)); // leaves out what is not UTF-8
        json_object_set_new(header, "__metadata__", notes);
    }
    json_int_t offset = 0;
    for (int i = 0; i < count; i++) {
        const Tensor *tensor = tensors[i];
        json_t *shape = json_array();
        for (int axis = 0; axis < tensor->rank; axis++) json_array_append_new(shape, json_integer(tensor->shape[axis]));
        const json_int_t end = offset + (json_int_t)tensor->storage.size;
        json_t *entry = json_pack("{s:s, s:o, s:[II]}", "dtype", element_name(tensor->element), "shape", shape,
                                  "data_offsets", offset, end);
        if (json_object_set_new(header, tensor->name, entry) != 0) return NULL;
        offset = end;
    }
    return json_dumps(header, JSON_COMPACT);
}

Status safetensors_write(const char *path, const Tensor *tensors, int count, const Settings *metadata, Error *error) {
    SCOPED_ARENA(arena);
    const Tensor **ordered = ARENA_NEW(&arena, const Tensor *, count);
    TRY(arena_check(&arena, error));
    order_by_width(tensors, count, ordered);
    SCOPED_PENDING_FILE(file);
    TRY(pending_file_open(&file, path, error));
    char *header = spell_header(ordered, count, metadata);
    if (!header) return FAIL(error, STATUS_FAILED, "cannot make a header for %s", path);
    const uint64_t length = ROUND_UP(LENGTH_SIZE + strlen(header), ALIGNMENT) - LENGTH_SIZE;
    fwrite(&length, LENGTH_SIZE, 1, file.stream);
    fprintf(file.stream, "%-*s", (int)length, header);
    free(header);
    for (int i = 0; i < count; i++)
        if (ordered[i]->storage.size) fwrite(ordered[i]->storage.bytes, 1, ordered[i]->storage.size, file.stream);
    return pending_file_commit(&file, error);
}
