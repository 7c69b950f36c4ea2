#include "engine/workloads/formats/unused.h"

#include "engine/base/param.h"
#include "engine/workloads/formats/token_text.h"
#include "engine/workloads/formats/version.h"

static bool is_read(Kind kind, const LayerTensors *layer, Role role) {
    if (kind == KIND_INDEXER) return role <= ROLE_K || role == ROLE_MASK || role >= ROLE_WEIGHTS;
    return layer->tensors[ROLE_V] || (role != ROLE_V_SCALE && role != ROLE_OUTPUT);
}

// What keysieve wrote itself only describes how the file was made.
static Status list_metadata(TensorSet *set, TextList *unused, Error *error) {
    const Settings *metadata = &set->metadata;
    if (settings_get(metadata, "generator") || settings_is(metadata, "format", WORKLOAD_FORMAT) ||
        (settings_get(metadata, "model") && settings_get(metadata, "layer_count")))
        return STATUS_OK;
    for (Setting each = {0}; settings_next(metadata, &each);)
        if (!constant_named(each.name) &&
            param_word_index("format|version|model|layout|queries|keys|depth", each.name) < 0)
            TRY(text_list_add(unused, arena_print(&set->arena, "%s (metadata)", each.name), &set->arena, error));
    return STATUS_OK;
}

Status unused_list(TensorSet *set, Kind kind, const LayerTensors *layers, int layer_count, const Constants *constants,
                   TextList *unused, Error *error) {
    SCOPED_ARENA(scratch);
    bool *is_used = ARENA_NEW(&scratch, bool, set->count);
    TRY(arena_check(&scratch, error));
    for (const LayerTensors *layer = layers; layer < layers + layer_count; layer++)
        for (Role role = 0; role < ROLE_COUNT; role++)
            if (layer->tensors[role] && is_read(kind, layer, role)) is_used[layer->tensors[role] - set->tensors] = true;
    for (const Constant *constant = constants->items; constant < constants->items + constants->count; constant++) {
        if (constant->tensor) is_used[constant->tensor - set->tensors] = constant->is_used;
        if (!constant->tensor && !constant->is_used)
            TRY(text_list_add(unused, arena_print(&set->arena, "%s (metadata)", constant->name), &set->arena, error));
    }
    for (int i = 0; i < set->count; i++)
        if (!is_used[i] && !token_text_owns(set, &set->tensors[i]))
            TRY(text_list_add(unused, set->tensors[i].name, &set->arena, error));
    TRY(list_metadata(set, unused, error));
    for (int i = 0; i < set->unread.count; i++) TRY(text_list_add(unused, set->unread.items[i], &set->arena, error));
    return STATUS_OK;
}
