// Hands a file to the reader that its first bytes call for.
#include "engine/workloads/formats/container.h"

#include <jansson.h>
#include <string.h>
#include <strings.h>

#include "engine/base/numbers.h"
#include "engine/workloads/formats/archive.h"
#include "engine/workloads/formats/npy.h"
#include "engine/workloads/formats/open_file.h"
#include "engine/workloads/formats/safetensors.h"

static bool starts_with(const char *start, const char *magic) {
    return strncmp(start, magic, strlen(magic)) == 0;
}

static Status read_container(TensorSet *set, const char *path, Error *error) {
    Storage file;
    char start[32] = "";
    TRY(open_file_add(set, path, &file, error));
    TRY(storage_copy(&file, 0, MIN(file.size, sizeof start - 1), start, error));
    if (starts_with(start, "version https://git-lfs"))
        return FAIL(error, STATUS_BAD_INPUT, "this is a Git LFS pointer, not the data; fetch it with 'git lfs pull'");
    if (starts_with(start, "PK\3\4")) return archive_read(set, &file, error);
    if (starts_with(start, NPY_MAGIC)) {
        set->format = "npy";
        return npy_read(set, "", &file, error);
    }
    if (start[8] == '{' && start[7] == 0) return safetensors_read(set, &file, error);
    if (starts_with(start, "\x80"))
        return FAIL(error, STATUS_BAD_INPUT,
                    "this is a bare pickle, or PyTorch's format from before 1.6; save it again with torch.save");
    return FAIL(error, STATUS_BAD_INPUT, "this is not a safetensors, .npy, .npz or .pt file");
}

bool container_is_index(const char *name) {
    static const char ENDING[] = ".index.json";
    return strlen(name) >= strlen(ENDING) && strcasecmp(name + strlen(name) - strlen(ENDING), ENDING) == 0;
}

static Status read_shard(TensorSet *set, const char *index, const char *name, Error *error) {
    SCOPED_ARENA(arena);
    const char *slash = strrchr(index, '/');
    const char *path = arena_print(&arena, "%.*s%s", slash ? (int)(slash + 1 - index) : 0, index, name);
    TRY(arena_check(&arena, error));
    const Status status = open_files_have(set, path) ? STATUS_OK : read_container(set, path, error);
    if (status != STATUS_OK) error_add_context(error, "its shard %s", name);
    return status;
}

static Status read_shards(TensorSet *set, const char *path, Error *error) {
    SCOPED_ARENA(arena);
    Storage file;
    TRY(open_file_add(set, path, &file, error));
    char *text = ARENA_NEW(&arena, char, file.size);
    TRY(arena_check(&arena, error));
    TRY(storage_copy(&file, 0, file.size, text, error));
    json_error_t fault;
    json_auto_t *index = json_loadb(text, file.size, JSON_REJECT_DUPLICATES, &fault);
    if (!index) return FAIL(error, STATUS_BAD_INPUT, "line %d is not JSON in plain UTF-8: %s", fault.line, fault.text);
    json_t *shards = json_object_get(index, "weight_map"), *shard;
    if (!json_object_size(shards)) return FAIL(error, STATUS_BAD_INPUT, "the index has no 'weight_map' of tensors");
    const char *name;
    json_object_foreach(shards, name, shard) {
        if (!json_is_string(shard)) return FAIL(error, STATUS_BAD_INPUT, "the index names no file for '%s'", name);
        TRY(read_shard(set, path, json_string_value(shard), error));
        if (!tensor_set_find(set, name))
            return FAIL(error, STATUS_BAD_INPUT, "its shard %s lacks the tensor '%s'", json_string_value(shard), name);
    }
    return STATUS_OK;
}

Status tensor_set_add_file(TensorSet *set, const char *path, Error *error) {
    const Status status = container_is_index(path) ? read_shards(set, path, error) : read_container(set, path, error);
    if (status != STATUS_OK) error_add_context(error, "%s", path);
    return status;
}
