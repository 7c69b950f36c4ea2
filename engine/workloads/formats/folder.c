#include "engine/workloads/formats/folder.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "engine/base/numbers.h"
#include "engine/workloads/formats/constants.h"
#include "engine/workloads/formats/container.h"

bool path_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

Status sources_add(Sources *sources, const char *name, Arena *arena, Error *error) {
    const char *copy = arena_copy_text(arena, name), **names = sources->names;
    const bool is_full = (sources->count & (sources->count - 1)) == 0; // room doubles at each power of two
    if (is_full) names = ARENA_NEW(arena, const char *, MAX(1, 2 * (size_t)sources->count));
    TRY(arena_check(arena, error));
    if (is_full && sources->count) memcpy(names, sources->names, sources->count * sizeof *names);
    names[sources->count++] = copy;
    sources->names = names;
    return STATUS_OK;
}

bool folder_reads_file(const char *name) {
    const char *dot = strrchr(name, '.');
    return *name != '.' && dot && param_word_index("safetensors|npy|npz|pt|pth", dot + 1) >= 0;
}

static int is_tensor_file(const struct dirent *entry) {
    return folder_reads_file(entry->d_name);
}

static Status list_files(const char *folder, Arena *arena, Sources *files, Error *error) {
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, is_tensor_file, versionsort);
    if (count < 0) return FAIL(error, STATUS_BAD_INPUT, "%s: %s", folder, strerror(errno));
    const char *gap = folder[strlen(folder) - 1] == '/' ? "" : "/";
    Status status = STATUS_OK;
    for (int i = 0; i < count; i++) {
        const char *path = arena_print(arena, "%s%s%s", folder, gap, entries[i]->d_name);
        if (status == STATUS_OK) status = path ? sources_add(files, path, arena, error) : arena_check(arena, error);
        free(entries[i]);
    }
    free(entries);
    if (status != STATUS_OK || files->count) return status;
    return FAIL(error, STATUS_BAD_INPUT, "%s holds no .safetensors, .npy, .npz, .pt or .pth file", folder);
}

// Lists the files that hold both queries and keys.
static Status find_whole(const Sources *files, const char *by_hand, Arena *arena, Sources *whole, Error *error) {
    for (int i = 0; i < files->count; i++) {
        SCOPED_TENSOR_SET(set);
        LayerTensors *layers = NULL;
        int count = 0;
        Error ignored;
        TRY(tensor_set_add_file(&set, files->names[i], error));
        if (roles_assign(&set, by_hand, &layers, &count, &ignored) == STATUS_OK)
            TRY(sources_add(whole, files->names[i], arena, error));
    }
    return STATUS_OK;
}

Status folder_expand(const char *folder, Arena *arena, Sources *sources, Error *error) {
    SCOPED_ARENA(scratch);
    Sources files = {0}, whole = {0};
    TRY(list_files(folder, &scratch, &files, error));
    TRY(find_whole(&files, NULL, &scratch, &whole, error));
    for (int i = 0; i < whole.count; i++) TRY(sources_add(sources, whole.names[i], arena, error));
    return whole.count ? STATUS_OK : sources_add(sources, folder, arena, error);
}

static Status add_part(TensorSet *set, const char *path, Error *error) {
    const int first = set->count;
    TRY(tensor_set_add_file(set, path, error));
    const char *file = strrchr(path, '/') + 1;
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
    SCOPED_ARENA(scratch);
    Sources files = {0}, whole = {0};
    TRY(list_files(folder, &scratch, &files, error));
    TRY(find_whole(&files, by_hand, &scratch, &whole, error));
    if (whole.count > 1)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s holds %d separate workloads; name one, such as %s, or give the folder to sweep or niah", folder,
                    whole.count, whole.names[0]);
    if (whole.count == 1) return tensor_set_add_file(set, whole.names[0], error);
    for (int i = 0; i < files.count; i++) TRY(add_part(set, files.names[i], error));
    set->format = "folder";
    return STATUS_OK;
}
