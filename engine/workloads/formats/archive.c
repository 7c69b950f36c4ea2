#include "engine/workloads/formats/archive.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <zip.h>

#include "engine/base/numbers.h"
#include "engine/workloads/formats/npy.h"
#include "engine/workloads/formats/open_file.h"
#include "engine/workloads/formats/torch.h"

enum { MOST_EXPANSION = 1100, SKIP_SIZE = 1 << 16, MOST_PICKLE_BYTES = 256 << 20 }; // deflate reaches 1032 to 1

static void close_archive(void *archive, size_t size) {
    (void)size;
    zip_discard(archive);
}

static void close_entry(zip_file_t **entry) {
    if (*entry) zip_fclose(*entry);
}

static bool read_exactly(zip_file_t *entry, uint8_t *to, uint64_t size) {
    for (zip_int64_t got; size; to += got, size -= got)
        if ((got = zip_fread(entry, to, MIN(size, 1 << 30))) <= 0) return false;
    return true;
}

// Only a stored entry can seek, and doing so gives up its checksum, so short distances are read through.
static bool skip(const Storage *storage, zip_file_t *entry, uint64_t distance) {
    zip_stat_t status;
    if (distance > SKIP_SIZE && zip_stat_index(storage->archive, storage->entry, 0, &status) == 0 &&
        status.comp_method == ZIP_CM_STORE)
        return zip_fseek(entry, (zip_int64_t)distance, SEEK_SET) == 0;
    for (uint8_t passed[SKIP_SIZE]; distance; distance -= MIN(distance, SKIP_SIZE))
        if (!read_exactly(entry, passed, MIN(distance, SKIP_SIZE))) return false;
    return true;
}

// Reading at the end is what makes libzip compare the checksum. torch.save writes 0 when it is told to make none.
static bool passes_checksum(const Storage *storage, zip_file_t *entry) {
    zip_stat_t status;
    if (zip_stat_index(storage->archive, storage->entry, 0, &status) == 0 && status.crc == 0) return true;
    return zip_fread(entry, &(uint8_t){0}, 1) >= 0;
}

static Status fetch(const Storage *storage, uint64_t offset, uint64_t size, void *to, Error *error) {
    SCOPED(close_entry) zip_file_t *entry = zip_fopen_index(storage->archive, storage->entry, 0);
    if (entry && skip(storage, entry, offset) && read_exactly(entry, to, size) && passes_checksum(storage, entry))
        return STATUS_OK;
    zip_error_t *cause = entry ? zip_file_get_error(entry) : zip_get_error(storage->archive);
    return FAIL(error, STATUS_BAD_INPUT, "cannot unpack '%s': %s", zip_get_name(storage->archive, storage->entry, 0),
                zip_error_code_zip(cause) ? zip_error_strerror(cause) : "it is truncated");
}

static Status entry_storage(zip_t *archive, zip_int64_t entry, Storage *storage, Error *error) {
    zip_stat_t status;
    if (zip_stat_index(archive, entry, 0, &status) != 0)
        return FAIL(error, STATUS_BAD_INPUT, "%s", zip_strerror(archive));
    if (status.size / MOST_EXPANSION > status.comp_size)
        return FAIL(error, STATUS_BAD_INPUT, "'%s' claims to expand over %d times", status.name, MOST_EXPANSION);
    *storage = (Storage){.size = status.size, .fetch = fetch, .archive = archive, .entry = entry};
    return STATUS_OK;
}

// The length of the name without the ending, or -1 if it has another.
static int length_before(const char *name, const char *ending) {
    const int length = name ? (int)strlen(name) - (int)strlen(ending) : -1;
    return length >= 0 && strcmp(name + length, ending) == 0 ? length : -1;
}

static Status read_arrays(TensorSet *set, zip_t *archive, Error *error) {
    set->format = "npz";
    for (zip_int64_t entry = 0; entry < zip_get_num_entries(archive, 0); entry++) {
        const char *file = zip_get_name(archive, entry, 0);
        if (length_before(file, ".npy") < 0) {
            TRY(text_list_add(&set->unread, arena_print(&set->arena, "%s (not an array)", file ? file : ""),
                              &set->arena, error));
            continue;
        }
        char name[1024];
        snprintf(name, sizeof name, "%.*s", length_before(file, ".npy"), file);
        Storage storage;
        TRY(entry_storage(archive, entry, &storage, error));
        const Status status = npy_read(set, name, &storage, error);
        if (status == STATUS_OK) continue;
        error_add_context(error, "%s", file);
        return status;
    }
    return STATUS_OK;
}

// torch.save keeps all its entries in one folder.
typedef struct {
    zip_t *archive;
    const char *folder;
    int folder_length;
} Checkpoint;

static zip_int64_t locate(const Checkpoint *checkpoint, const char *subfolder, const char *name) {
    char path[2048];
    snprintf(path, sizeof path, "%.*s/%s%s", checkpoint->folder_length, checkpoint->folder, subfolder, name);
    return zip_name_locate(checkpoint->archive, path, 0);
}

static Status find_storage(void *context, const char *key, Storage *storage, Error *error) {
    const Checkpoint *checkpoint = context;
    const zip_int64_t entry = locate(checkpoint, "data/", key);
    if (entry < 0) return FAIL(error, STATUS_BAD_INPUT, "the archive lacks the storage '%s'", key);
    return entry_storage(checkpoint->archive, entry, storage, error);
}

static Status read_checkpoint(TensorSet *set, Checkpoint *checkpoint, zip_int64_t entry, Error *error) {
    set->format = "pt";
    char order = 'l';
    Storage storage;
    const zip_int64_t order_entry = locate(checkpoint, "", "byteorder");
    if (order_entry >= 0) {
        TRY(entry_storage(checkpoint->archive, order_entry, &storage, error));
        TRY(fetch(&storage, 0, 1, &order, error));
    }
    TRY(entry_storage(checkpoint->archive, entry, &storage, error));
    if (storage.size > MOST_PICKLE_BYTES)
        return FAIL(error, STATUS_BAD_INPUT, "the pickle is over the limit of %d bytes", MOST_PICKLE_BYTES);
    SCOPED_ARENA(scratch);
    uint8_t *pickle = ARENA_NEW(&scratch, uint8_t, storage.size);
    TRY(arena_check(&scratch, error));
    TRY(fetch(&storage, 0, storage.size, pickle, error));
    const TorchStorages storages = {.find = find_storage, .context = checkpoint, .big_endian = order == 'b'};
    return torch_read(set, pickle, storage.size, &storages, error);
}

Status archive_read(TensorSet *set, const Storage *file, Error *error) {
    int code = 0;
    const int descriptor = open_file_duplicate(file);
    if (descriptor < 0) return FAIL(error, STATUS_FAILED, "%s", strerror(errno));
    zip_t *archive = zip_fdopen(descriptor, 0, &code);
    if (!archive) {
        close(descriptor);
        zip_error_t cause;
        zip_error_init_with_code(&cause, code);
        error_describe(error, "the zip archive is truncated or damaged: %s", zip_error_strerror(&cause));
        zip_error_fini(&cause);
        return STATUS_BAD_INPUT;
    }
    TRY(tensor_set_hold(set, close_archive, archive, 0, error));
    for (zip_int64_t entry = 0; entry < zip_get_num_entries(archive, 0); entry++) {
        const char *name = zip_get_name(archive, entry, 0);
        Checkpoint checkpoint = {.archive = archive, .folder = name, .folder_length = length_before(name, "/data.pkl")};
        if (checkpoint.folder_length >= 0) return read_checkpoint(set, &checkpoint, entry, error);
    }
    return read_arrays(set, archive, error);
}
