#include "engine/workloads/formats/folder.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "engine/base/input_files.h"
#include "engine/workloads/formats/constants.h"
#include "engine/workloads/formats/container.h"
#include "engine/workloads/formats/open_file.h"

bool path_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool folder_reads_file(const char *name) {
    const char *dot = strrchr(name, '.');
    return *name != '.' && dot &&
           (param_typed_index("safetensors|npy|npz|pt|pth", dot + 1) >= 0 || container_is_index(name));
}

// Every entry of a folder that is not hidden, as a path.
typedef struct {
    TextList files;         // of tensors, without the shards that an index among them stands for
    TextList whole, broken; // those of them that hold both queries and keys, and those that do not open
    TextList parts;         // the rest of them, each as "NAME (why it is no workload)"
    TextList others;        // all other entries, in the same form
    Arena arena;
} Listing;

static void listing_free(Listing *listing) {
    arena_free(&listing->arena);
}

static const char *base_name(const char *path) {
    return strrchr(path, '/') + 1;
}

static int is_visible(const struct dirent *entry) {
    return *entry->d_name != '.';
}

static Status list_entries(const char *folder, Arena *arena, TextList *paths, Error *error) {
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, is_visible, versionsort);
    if (count < 0) return FAIL(error, STATUS_BAD_INPUT, "%s: %s", folder, strerror(errno));
    const char *gap = folder[strlen(folder) - 1] == '/' ? "" : "/";
    Status status = STATUS_OK;
    for (int i = 0; i < count; i++) {
        if (status == STATUS_OK)
            status = text_list_add(paths, arena_print(arena, "%s%s%s", folder, gap, entries[i]->d_name), arena, error);
        free(entries[i]);
    }
    free((void *)entries);
    return status;
}

// Sets the paths of the shards to NULL.
static Status remove_shards(TextList *paths, Error *error) {
    for (int index = 0; index < paths->count; index++) {
        if (!paths->items[index] || !container_is_index(paths->items[index])) continue;
        SCOPED_TENSOR_SET(set);
        TRY(tensor_set_add_file(&set, paths->items[index], error));
        for (int i = 0; i < paths->count; i++)
            if (i != index && paths->items[i] && open_files_have(&set, paths->items[i])) paths->items[i] = NULL;
    }
    return STATUS_OK;
}

// A basis, or a saved selection.
static bool is_own_output(const TensorSet *set) {
    for (int i = 0; i < set->count; i++)
        if (param_word_index("indices|output|basis|codes|center|whitening",
                             tensor_name_parse(set->tensors[i].name).stem) < 0)
            return false;
    return strcmp(set->format, "safetensors") == 0;
}

static Status classify(Listing *listing, const char *path, const char *by_hand, Error *error) {
    Arena *arena = &listing->arena;
    const char *name = base_name(path);
    const bool is_folder = path_is_folder(path);
    if (is_folder || !folder_reads_file(name))
        return text_list_add(&listing->others,
                             arena_print(arena, "%s (%s)", name, is_folder ? "a folder" : "not a file of tensors"),
                             arena, error);
    TRY(text_list_add(&listing->files, path, arena, error));
    SCOPED_TENSOR_SET(set);
    Error cause;
    if (tensor_set_add_file(&set, path, &cause) != STATUS_OK)
        return text_list_add(&listing->broken, path, arena, error);
    if (roles_assign(&set, by_hand, 0, &(LayerTensors *){NULL}, &(int){0}, &cause) == STATUS_OK)
        return text_list_add(&listing->whole, path, arena, error);
    if (is_own_output(&set)) input_files_remove(path); // so that it can be written again beside its captures
    return text_list_add(&listing->parts, arena_print(arena, "%s (%s)", name, cause.message), arena, error);
}

static Status list_folder(const char *folder, const char *by_hand, Listing *listing, Error *error) {
    TextList paths = {0};
    TRY(list_entries(folder, &listing->arena, &paths, error));
    TRY(remove_shards(&paths, error));
    for (int i = 0; i < paths.count; i++)
        if (paths.items[i]) TRY(classify(listing, paths.items[i], by_hand, error));
    if (listing->files.count) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "%s holds no .safetensors, .npy, .npz, .pt or .pth file", folder);
}

static Status add_all(TextList *to, const TextList *from, Arena *arena, Error *error) {
    for (int i = 0; i < from->count; i++) TRY(text_list_add(to, from->items[i], arena, error));
    return STATUS_OK;
}

// A file that does not open may well be a capture, so it stays among the workloads and fails in its turn.
Status folder_expand(const char *folder, const char *by_hand, Arena *arena, Sources *sources, Error *error) {
    SCOPED(listing_free) Listing listing = {0};
    TRY(list_folder(folder, by_hand, &listing, error));
    if (!listing.whole.count) return text_list_add(&sources->names, folder, arena, error);
    TRY(add_all(&sources->names, &listing.whole, arena, error));
    TRY(add_all(&sources->names, &listing.broken, arena, error));
    TRY(add_all(&sources->skipped, &listing.parts, arena, error));
    return add_all(&sources->skipped, &listing.others, arena, error);
}

// As in layer_5.npz and layer_9.npz: the names differ in the layer and in nothing else.
static bool are_layers(const TextList *paths) {
    for (int i = 0; i < paths->count; i++) {
        const char *name = base_name(paths->items[i]), *first = base_name(paths->items[0]);
        if (file_name_layer(name) == UNNUMBERED ||
            strcmp(tensor_name_parse(name).stem, tensor_name_parse(first).stem) != 0)
            return false;
        for (int j = 0; j < i; j++)
            if (file_name_layer(paths->items[j]) == file_name_layer(name)) return false;
    }
    return true;
}

// The constants in its metadata become that layer's own.
static Status add_layer_file(TensorSet *set, const char *path, Error *error) {
    const int first = set->count, layer = file_name_layer(path);
    TRY(tensor_set_add_file(set, path, error));
    for (int i = first; i < set->count; i++) {
        const char *name = set->tensors[i].name, *constant = constant_named(name);
        const bool is_of_model = constant && param_word_index(ATTENTION_CONSTANTS, constant) < 0;
        const bool is_placed = tensor_name_parse(name).layer != UNNUMBERED && *tensor_name_parse(name).stem;
        if (!is_of_model && !is_placed) set->tensors[i].name = arena_print(&set->arena, "layers.%d.%s", layer, name);
    }
    const Settings metadata = set->metadata;
    for (Setting each = {0}; settings_next(&metadata, &each);) {
        const char *constant = constant_named(each.name);
        const bool is_of_layer =
            role_is_named_scale(each.name) || (constant && param_word_index(ATTENTION_CONSTANTS, constant) >= 0);
        if (!is_of_layer || tensor_name_parse(each.name).layer != UNNUMBERED) continue;
        const char *name = arena_print(&set->arena, "layers.%d.%s", layer, each.name);
        TRY(arena_check(&set->arena, error));
        settings_remove(&set->metadata, each.name);
        if (!settings_get(&metadata, name)) TRY(settings_set(&set->metadata, name, each.value, error));
    }
    return arena_check(&set->arena, error);
}

static Status add_part(TensorSet *set, const char *path, Error *error) {
    const int first = set->count;
    TRY(tensor_set_add_file(set, path, error));
    const char *file = base_name(path);
    const int stem = (int)(strrchr(file, '.') - file);
    const bool is_numbered = (int)strcspn(file, "0123456789") < stem;
    for (int i = first; i < set->count; i++) {
        const char *inner = set->tensors[i].name;
        if (!is_numbered && !strchr(inner, '.') && constant_named(inner)) continue; // it holds for all the parts
        set->tensors[i].name = arena_print(&set->arena, "%.*s%s%s", stem, file, *inner ? "." : "", inner);
    }
    return arena_check(&set->arena, error);
}

Status folder_read(TensorSet *set, const char *folder, const char *by_hand, Error *error) {
    SCOPED(listing_free) Listing listing = {0};
    TRY(list_folder(folder, by_hand, &listing, error));
    if (listing.broken.count) TRY(tensor_set_add_file(set, listing.broken.items[0], error));
    const TextList *whole = &listing.whole;
    if (whole->count > 1 && !are_layers(whole))
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s holds %d separate workloads; name one, such as %s, or give the folder to sweep or niah", folder,
                    whole->count, whole->items[0]);
    if (whole->count) TRY(add_all(&set->unread, &listing.parts, &set->arena, error));
    TRY(add_all(&set->unread, &listing.others, &set->arena, error));
    if (whole->count == 1) return tensor_set_add_file(set, whole->items[0], error);
    for (int i = 0; i < whole->count; i++) TRY(add_layer_file(set, whole->items[i], error));
    for (int i = 0; !whole->count && i < listing.files.count; i++) TRY(add_part(set, listing.files.items[i], error));
    set->format = "folder";
    return STATUS_OK;
}
