#include "engine/workloads/formats/constants.h"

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
} CONSTANTS[] = {{"scale", "scale"},         {"scaling", "scale"},         {"sm_scale", "scale"},
                 {"softmax_scale", "scale"}, {"softcap", "softcap"},       {"attn_logit_softcapping", "softcap"},
                 {"window", "window"},       {"sliding_window", "window"}, {"layer_count", "layer_count"},
                 {"top_k", "top_k"}};

const char *constant_named(const char *name) {
    const char *dot = strrchr(name, '.');
    for (int i = 0; i < COUNT_OF(CONSTANTS); i++)
        if (strcasecmp(dot ? dot + 1 : name, CONSTANTS[i].spelling) == 0) return CONSTANTS[i].native;
    return NULL;
}

static bool is_constant_under(const char *prefix, const char *name) {
    const size_t length = strlen(prefix);
    return strncmp(name, prefix, length) == 0 && !strchr(name + length, '.') && constant_named(name);
}

static bool has_role(const LayerTensors *layer, const Tensor *tensor) {
    for (Role role = 0; role < ROLE_COUNT; role++)
        if (layer->tensors[role] == tensor) return true;
    return false;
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

Status constants_read(const TensorSet *set, const LayerTensors *layer, const char *prefix, Settings *constants,
                      Error *error) {
    Settings found = {0};
    for (Setting each = {0}; settings_next(&set->metadata, &each);)
        if (is_constant_under(prefix, each.name)) TRY(add_text(&found, each.name, each.value, error));
    for (int i = 0; i < set->count; i++)
        if (is_constant_under(prefix, set->tensors[i].name) && !has_role(layer, &set->tensors[i]))
            TRY(add_tensor(&found, &set->tensors[i], error));
    return settings_merge(constants, &found, error);
}

Status tensor_set_note(TensorSet *set, const char *name, const char *value, Error *error) {
    const char *earlier = settings_get(&set->metadata, name);
    if (earlier && constant_named(name) && strcmp(earlier, value) != 0)
        return FAIL(error, STATUS_BAD_INPUT, "its %s is %s, and another part's is %s", name, value, earlier);
    const bool is_short = strlen(name) + strlen(value) <= LONGEST_NOTE;
    const bool has_room = set->metadata.used < (int)sizeof set->metadata.text / 4;
    const bool is_needed =
        constant_named(name) || param_word_index("format|version|model|layout|queries|generator|keys|depth", name) >= 0;
    return is_short && (is_needed || has_room) ? settings_set(&set->metadata, name, value, error) : STATUS_OK;
}
