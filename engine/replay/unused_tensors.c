#include "engine/replay/unused_tensors.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/limits.h"
#include "engine/methods/files.h"
#include "engine/replay/by_layer.h"
#include "engine/replay/method_files.h"
#include "engine/workloads/formats/container.h"

// The N of "layers.N.NAME", or -1.
static int layer_of(const Tensor *tensor) {
    static const char PREFIX[] = "layers.";
    if (strncmp(tensor->name, PREFIX, strlen(PREFIX)) != 0) return -1;
    const char *digits = tensor->name + strlen(PREFIX);
    char *end = NULL;
    const long layer = strtol(digits, &end, 10);
    return isdigit((unsigned char)*digits) && *end == '.' && layer < MOST_LAYERS ? (int)layer : -1;
}

// Marks in `is_read` [set->count] the tensors that one layer takes from the file. It looks them up as its method does.
static Status mark_read(const Settings *settings, int layer, const MethodFile *file, const TensorSet *set,
                        bool *is_read, Error *error) {
    Settings own = *settings;
    if (settings_get(settings, "by-layer")) TRY(by_layer_settings(settings, layer, &own, error));
    if (layer < settings_int(&own, "dense-layers", 0) || !method_file_is_named(file, &own)) return STATUS_OK;
    char names[128];
    snprintf(names, sizeof names, "%s", file->param->tensors);
    for (char *rest = names, *name = NULL; (name = strtok_r(rest, "|", &rest));) {
        const Tensor *tensor = find_layer_tensor(set, layer, name);
        if (!tensor) tensor = tensor_set_find(set, ""); // the one array of a bare .npy file
        if (tensor) is_read[tensor - set->tensors] = true;
    }
    return STATUS_OK;
}

typedef enum { LAYER_ABSENT, LAYER_UNREAD, LAYER_READ } LayerUse; // read means at least one of its tensors

// Layers of which nothing is read come first, as ranges, since a file may hold hundreds of their tensors.
static Status name_unread(const TensorSet *set, const bool *is_read, const char *flag, Arena *arena, TextList *unused,
                          Error *error) {
    LayerUse uses[MOST_LAYERS + 1] = {LAYER_ABSENT}; // The last one stays absent, and so ends any range.
    for (int i = 0; i < set->count; i++) {
        const int layer = layer_of(&set->tensors[i]);
        if (layer >= 0 && uses[layer] != LAYER_READ) uses[layer] = is_read[i] ? LAYER_READ : LAYER_UNREAD;
    }
    for (int layer = 0; layer < MOST_LAYERS; layer++) {
        if (uses[layer] != LAYER_UNREAD) continue;
        const int first = layer;
        while (uses[layer + 1] == LAYER_UNREAD) layer++;
        const char *range = first == layer ? arena_print(arena, "layers.%d.* of %s", first, flag)
                                           : arena_print(arena, "layers.%d.* to layers.%d.* of %s", first, layer, flag);
        TRY(text_list_add(unused, range, arena, error));
    }
    for (int i = 0; i < set->count; i++) {
        const int layer = layer_of(&set->tensors[i]);
        if (!is_read[i] && (layer < 0 || uses[layer] == LAYER_READ))
            TRY(text_list_add(unused, arena_print(arena, "%s of %s", set->tensors[i].name, flag), arena, error));
    }
    return STATUS_OK;
}

static Status list_unused_in(const MethodFile *file, const Settings *settings, const int *layers, int layer_count,
                             Arena *arena, TextList *unused, Error *error) {
    const char *flag = file->layer < 0 ? arena_print(arena, "--%s", file->param->name)
                                       : arena_print(arena, "layer %d's --%s", file->layer, file->param->name);
    TRY(arena_check(arena, error));
    SCOPED_TENSOR_SET(set);
    // The run has ended well, so it did not need a file that cannot be opened.
    if (tensor_set_add_file(&set, file->path, &(Error){0}) != STATUS_OK || set.count == 0)
        return text_list_add(unused, flag, arena, error);
    bool *is_read = ARENA_NEW(&set.arena, bool, set.count);
    TRY(arena_check(&set.arena, error));
    for (int i = 0; i < layer_count; i++) TRY(mark_read(settings, layers[i], file, &set, is_read, error));
    for (int i = 0; i < set.count; i++)
        if (is_read[i]) return name_unread(&set, is_read, flag, arena, unused, error);
    return text_list_add(unused, flag, arena, error); // Nothing of it is read.
}

Status list_unused_tensors(const Settings *settings, const int *layers, int layer_count, Arena *arena, TextList *unused,
                           Error *error) {
    MethodFiles files;
    TRY(method_files_list(settings, arena, &files, error));
    for (int i = 0; i < files.count; i++)
        if (files.items[i].param->tensors)
            TRY(list_unused_in(&files.items[i], settings, layers, layer_count, arena, unused, error));
    return STATUS_OK;
}
