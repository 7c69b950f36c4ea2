#include "engine/workloads/formats/constants.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "engine/base/numbers.h"
#include "engine/base/param.h"

enum { LONGEST_NOTE = 512 };

// The other spellings are those of transformers and of attention kernels.
static const struct {
    const char *spelling, *native;
} CONSTANTS[] = {{"scale", "scale"},         {"scaling", "scale"},           {"sm_scale", "scale"},
                 {"softmax_scale", "scale"}, {"softcap", "softcap"},         {"attn_logit_softcapping", "softcap"},
                 {"window", "window"},       {"sliding_window", "window"},   {"layer_count", "layer_count"},
                 {"top_k", "top_k"},         {"logits_soft_cap", "softcap"}, {"index_topk", "top_k"}};

// The length of the name without a layer's number at its end, as in "window_7" or "window.layer_7".
static size_t length_before_number(const char *name) {
    size_t length = strlen(name);
    if (!length || !isdigit((unsigned char)name[length - 1])) return length;
    while (length && !isalpha((unsigned char)name[length - 1])) length--;
    return length > 6 && strncasecmp(name + length - 5, "layer", 5) == 0 ? length - 6 : length;
}

// `start` is where the spelling starts. A word before it would make it another thing, as in "rope_scaling".
static const char *find_spelling(const char *name, size_t *start) {
    const size_t end = length_before_number(name);
    for (int i = 0; i < COUNT_OF(CONSTANTS); i++) {
        const size_t length = strlen(CONSTANTS[i].spelling), at = end - length;
        if (length > end || strncasecmp(name + at, CONSTANTS[i].spelling, length) != 0) continue;
        *start = at;
        if (at == 0 || strchr("./", name[at - 1])) return CONSTANTS[i].native;
        if (at > 1 && strchr("_-", name[at - 1]) && isdigit((unsigned char)name[at - 2]) &&
            tensor_name_parse(name).layer != UNNUMBERED)
            return CONSTANTS[i].native;
    }
    return NULL;
}

const char *constant_named(const char *name) {
    return find_spelling(name, &(size_t){0});
}

static bool has_role(const LayerTensors *layers, int count, const Tensor *tensor) {
    for (int i = 0; i < count; i++)
        for (Role role = 0; role < ROLE_COUNT; role++)
            if (layers[i].tensors[role] == tensor) return true;
    return false;
}

// Only counts it while there is nowhere to put it.
static void add_constant(Constants *constants, const char *name, const char *text, const Tensor *tensor) {
    size_t start = 0;
    const char *native = find_spelling(name, &start);
    if (!native) return;
    if (constants->items) {
        Constant *constant = &constants->items[constants->count];
        const int layer = tensor_name_parse(name).layer;
        char before[STEM_SIZE];
        snprintf(before, sizeof before, "%.*s", (int)start, name);
        *constant = (Constant){.name = name,
                               .native = native,
                               .text = text,
                               .tensor = tensor,
                               .layer = layer < MOST_LAYERS ? layer : UNNUMBERED};
        memcpy(constant->owner, tensor_name_parse(before).stem, STEM_SIZE);
    }
    constants->count++;
}

Status constants_find(TensorSet *set, const LayerTensors *layers, int layer_count, Constants *constants, Error *error) {
    *constants = (Constants){0};
    for (int pass = 0; pass < 2; pass++) {
        if (pass) *constants = (Constants){.items = ARENA_NEW(&set->arena, Constant, constants->count)};
        TRY(arena_check(&set->arena, error));
        for (Setting each = {0}; settings_next(&set->metadata, &each);)
            add_constant(constants, each.name, each.value, NULL);
        for (int i = 0; i < set->count; i++)
            if (constant_named(set->tensors[i].name) && !has_role(layers, layer_count, &set->tensors[i]))
                add_constant(constants, set->tensors[i].name, NULL, &set->tensors[i]);
    }
    return STATUS_OK;
}

// Whether the tensor lies at or under the constant's place in the names, as "attn.q" does for "attn.scale".
static bool lies_under(const Tensor *tensor, const char *owner) {
    const TensorName name = tensor_name_parse(tensor->name);
    const size_t length = strlen(owner);
    return !length || (strncmp(name.stem, owner, length) == 0 && name.stem[length] == '_');
}

static bool holds_for(const Constant *constant, const LayerTensors *layer) {
    const bool is_of_file = constant->layer == UNNUMBERED && !*constant->owner;
    if (!layer || is_of_file) return !layer && is_of_file;
    return (constant->layer == UNNUMBERED || constant->layer == layer->number) &&
           (lies_under(layer->tensors[ROLE_Q], constant->owner) || lies_under(layer->tensors[ROLE_K], constant->owner));
}

static Status add_text(Settings *found, const char *name, const char *text, Error *error) {
    const char *native = constant_named(name), *earlier = settings_get(found, native);
    if (earlier && strtof(earlier, NULL) != strtof(text, NULL))
        return FAIL(error, STATUS_BAD_INPUT, "the %s is given twice: as %s, and by '%s' as %s", native, earlier, name,
                    text);
    return settings_set(found, native, text, error);
}

static Status add_tensor(Settings *found, const Tensor *tensor, Error *error) {
    if (tensor->element == ELEMENT_OTHER || tensor_count(tensor) != 1)
        return FAIL(error, STATUS_BAD_INPUT, "'%s' must be one plain number; save it as Python's float or int",
                    tensor->name);
    double number = 0;
    char text[32];
    TRY(tensor_read_scalar(tensor, &number, error));
    snprintf(text, sizeof text, "%.17g", number);
    return add_text(found, tensor->name, text, error);
}

Status constants_read(const Constants *constants, const LayerTensors *layer, const char *wanted, Settings *values,
                      Error *error) {
    Settings found = {0};
    for (Constant *constant = constants->items; constant < constants->items + constants->count; constant++) {
        if (param_word_index(wanted, constant->native) < 0 || !holds_for(constant, layer)) continue;
        TRY(constant->tensor ? add_tensor(&found, constant->tensor, error)
                             : add_text(&found, constant->name, constant->text, error));
        constant->is_used = true;
    }
    return settings_merge(values, &found, error);
}

Status constants_add_scales(TensorSet *set, Error *error) {
    const Settings metadata = set->metadata;
    for (Setting each = {0}; settings_next(&metadata, &each);) {
        if (!role_is_named_scale(each.name)) continue;
        double *scale = ARENA_NEW(&set->arena, double, 1);
        TRY(arena_check(&set->arena, error));
        if (!param_number(each.value, scale)) continue;
        *scale = strtod(each.value, NULL);
        const Tensor tensor = tensor_wrap(each.name, ELEMENT_F64, scale, 0, NULL);
        TRY(tensor_set_add(set, &tensor, error));
        settings_remove(&set->metadata, each.name);
    }
    return STATUS_OK;
}

Status tensor_set_note(TensorSet *set, const char *name, const char *value, Error *error) {
    const char *earlier = settings_get(&set->metadata, name);
    if (earlier && constant_named(name) && strcmp(earlier, value) != 0)
        return FAIL(error, STATUS_BAD_INPUT, "its %s is %s, and another part's is %s", name, value, earlier);
    const bool is_short = strlen(name) + strlen(value) <= LONGEST_NOTE;
    const bool has_room = set->metadata.used < (int)sizeof set->metadata.text / 4;
    const bool is_needed = constant_named(name) || role_is_named_scale(name) ||
                           param_word_index("format|version|model|layout|queries|generator|keys|depth", name) >= 0;
    if (is_needed ? !is_short : !has_room || strlen(name) > LONGEST_NOTE) return STATUS_OK;
    return settings_set(&set->metadata, name, is_short ? value : "", error);
}
