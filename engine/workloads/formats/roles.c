#include "engine/workloads/formats/roles.h"

#include <stdio.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/base/param.h"
#include "engine/base/spelling.h"
#include "engine/workloads/formats/tensor_name.h"

// A name has the role of the longest of these that it ends in. The first of each is the native name.
static const char *const ALIASES[ROLE_COUNT + 1] = {
    [ROLE_Q] = "q|query|queries|xq|q_index",
    [ROLE_K] = "k|key|keys|xk|idx_k",
    [ROLE_V] = "v|value|values|xv",
    [ROLE_POSITIONS] = "positions|position_ids|q_positions|query_positions",
    [ROLE_NEEDLES] = "needles",
    [ROLE_OUTPUT] = "output|out",
    [ROLE_SINK_LOGITS] = "sink_logits|sinks|s_aux",
    [ROLE_FIRST_KEYS] = "first_keys",
    [ROLE_MASK] = "attention_mask|attn_mask|causal_mask|padding_mask", // and "mask" on its own
    [ROLE_V_SCALE] = "v_scale|v_scales|value_scale|v_descale",
    [ROLE_WEIGHTS] = "weights|gate_w",
    [ROLE_K_SCALE] = "k_scale|k_scales|key_scale|kv_scale|idx_k_scale|k_descale",
    [ROLE_Q_SCALE] = "q_scale|q_scales|query_scale|q_index_scale|q_descale",
    [ROLE_KS] = "ks|cu_seqlen_ks|cu_seq_len_k_start|cu_seqlen_k_start|k_start",
    [ROLE_KE] = "ke|cu_seqlen_ke|cu_seq_len_k_end|cu_seqlen_k_end|k_end",
    [ROLE_COUNT] = "attn_weights|attention_weights|top_k", // look like the others, but have no role
};

static Role role_by_alias(const char *stem) {
    Role best = strcmp(stem, "mask") == 0 ? ROLE_MASK : ROLE_COUNT;
    size_t longest = 0;
    char alias[PARAM_TEXT_SIZE];
    for (Role role = 0; role <= ROLE_COUNT; role++)
        for (int i = 0; param_word_at(ALIASES[role], i, alias); i++)
            if (strlen(alias) > longest && stem_ends_in(stem, alias)) {
                longest = strlen(alias);
                best = role;
            }
    return best;
}

const char *role_name(Role role) {
    static const char *const NAMES[] = {"q",       "k",           "v",          "positions", "needles",
                                        "output",  "sink_logits", "first_keys", "mask",      "v_scale",
                                        "weights", "k_scale",     "q_scale",    "ks",        "ke"};
    return NAMES[role];
}

static bool is_scale(Role role) {
    return role == ROLE_Q_SCALE || role == ROLE_K_SCALE || role == ROLE_V_SCALE;
}

bool role_is_named_scale(const char *name) {
    return is_scale(role_by_alias(tensor_name_parse(name).stem));
}

typedef struct {
    const char *names[ROLE_COUNT]; // given by hand; NULL where the aliases apply
    bool by_place;                 // no name has a role, so a sequence is read as q, k, v
    bool with_nested;              // the attributes of pickled objects count too
} Naming;

static Status parse_naming(const char *by_hand, Arena *arena, Naming *naming, Error *error) {
    char *rest = arena_copy_text(arena, by_hand ? by_hand : "");
    TRY(arena_check(arena, error));
    for (char *pair; (pair = strtok_r(rest, ",", &rest));) {
        char *name = strchr(pair, '=');
        if (name) {
            *name = '\0';
            name = spelling_trim(name + 1);
        }
        Role role = 0;
        while (role < ROLE_COUNT && !spelling_matches(pair, role_name(role))) role++;
        if (!name || !*name || role == ROLE_COUNT)
            return FAIL(error, STATUS_BAD_INPUT, "--tensors takes pairs such as q=NAME,k=NAME,v=none, not '%s'",
                        by_hand);
        naming->names[role] = name;
    }
    return STATUS_OK;
}

static Role find_role(const Tensor *tensor, const Naming *naming, int *layer) {
    const TensorName name = tensor_name_parse(tensor->name);
    *layer = name.layer;
    for (Role role = 0; role < ROLE_COUNT; role++) {
        const char *given = naming->names[role];
        if (given && strcmp(given, tensor->name) == 0) {
            if (!*name.stem) *layer = UNNUMBERED; // a place in a tuple
            return role;
        }
        if (given && tensor_name_parse(given).layer == UNNUMBERED &&
            stem_ends_in(name.stem, tensor_name_parse(given).stem))
            return role;
    }
    Role role = role_by_alias(name.stem);
    // A plain number called "k" is no keys, but one number can be a scale.
    if (!tensor->rank && !tensor->is_object && !(is_scale(role) && tensor->element != ELEMENT_OTHER)) role = ROLE_COUNT;
    const bool is_cache = stem_ends_in(name.stem, "past_key_values"); // transformers' pairs of k and v
    if ((naming->by_place || is_cache) && tensor->rank >= 2 && name.last_number >= 0) {
        const char *dot = strrchr(tensor->name, '.');
        char outer[STEM_SIZE];
        snprintf(outer, sizeof outer, "%.*s", dot ? (int)(dot - tensor->name) : 0, tensor->name);
        *layer = tensor_name_parse(outer).layer;
        const int place = (is_cache ? ROLE_K : ROLE_Q) + name.last_number;
        role = place <= ROLE_V ? (Role)place : ROLE_COUNT;
    }
    return role < ROLE_COUNT && naming->names[role] ? ROLE_COUNT : role;
}

// Unnamed tensors are read by place only as whole triples: a pair might as well be keys and values.
static bool is_sequence_of_triples(const TensorSet *set) {
    int places[3] = {0};
    for (int i = 0; i < set->count; i++) {
        if (set->tensors[i].rank == 0 || set->tensors[i].is_nested) continue;
        const TensorName name = tensor_name_parse(set->tensors[i].name);
        if (role_by_alias(name.stem) < ROLE_COUNT || name.last_number > ROLE_V) return false;
        if (name.last_number >= 0) places[name.last_number]++;
    }
    return places[0] && places[0] == places[1] && places[1] == places[2];
}

static Status refuse_missing(const TensorSet *set, Role role, int layer, Error *error) {
    if (set->count == 0) return FAIL(error, STATUS_BAD_INPUT, "found no tensors; save them in a dictionary");
    char found[400] = "", where[32] = "";
    for (int i = 0; i < MIN(set->count, 8); i++)
        snprintf(found + strlen(found), sizeof found - strlen(found), "%s'%s'", i ? ", " : "", set->tensors[i].name);
    if (layer != UNNUMBERED) snprintf(where, sizeof where, " for layer %d", layer);
    return FAIL(error, STATUS_BAD_INPUT, "found no %s%s among %d tensors (%s%s); name them with --tensors %s=NAME",
                role == ROLE_Q ? "queries" : "keys", where, set->count, found, set->count > 8 ? ", ..." : "",
                role_name(role));
}

// For a role that no tensor has. `given` is its name under --tensors, and `object` has such a name; either may be NULL.
static Status check_absent(Role role, const char *given, const Tensor *object, Error *error) {
    if (object)
        return FAIL(
            error, STATUS_BAD_INPUT,
            "'%s' is a list or a NumPy value; save it as a torch tensor, or leave it out with --tensors %s=none",
            object->name, role_name(role));
    if (!given || spelling_matches(given, "none")) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "--tensors names '%s', but there is no such tensor", given);
}

// `table` has a row for each layer number, after one for tensors that have none.
static Status fill_table(const TensorSet *set, const Naming *naming, LayerTensors *table, Error *error) {
    bool seen[ROLE_COUNT] = {0};
    const Tensor *objects[ROLE_COUNT] = {0};
    for (const Tensor *tensor = set->tensors; tensor && tensor < set->tensors + set->count; tensor++) {
        int layer = UNNUMBERED;
        const Role role = find_role(tensor, naming, &layer);
        if (role == ROLE_COUNT || (tensor->is_nested && !naming->with_nested)) continue;
        if (tensor->is_object) {
            objects[role] = tensor;
            continue;
        }
        if (layer >= MOST_LAYERS && tensor_name_parse(tensor->name).says_layer)
            return FAIL(error, STATUS_BAD_INPUT, "the layer of '%s' is over the limit of %d", tensor->name,
                        MOST_LAYERS - 1);
        if (layer >= MOST_LAYERS) layer = UNNUMBERED; // a length or a step, then
        const Tensor **slot = &table[layer + 1].tensors[role];
        if (*slot)
            return FAIL(error, STATUS_BAD_INPUT, "both '%s' and '%s' could be %s; choose with --tensors %s=NAME",
                        (*slot)->name, tensor->name, role_name(role), role_name(role));
        *slot = tensor;
        seen[role] = true;
        if (role == ROLE_Q) table[layer + 1].sees_all = stem_ends_in(tensor_name_parse(tensor->name).stem, "q_index");
    }
    for (Role role = 0; role < ROLE_COUNT; role++)
        if (!seen[role]) TRY(check_absent(role, naming->names[role], objects[role], error));
    return STATUS_OK;
}

// Latent attention keeps a vector in two parts. The name of the rotated one reads as plain q or k.
static Status check_whole_vectors(const TensorSet *set, const Naming *naming, const LayerTensors *layer, Error *error) {
    for (Role role = ROLE_Q; role <= ROLE_K; role++) {
        const char *name = layer->tensors[role]->name;
        for (int i = 0; !naming->names[role] && name_has_word(name, "rope") && i < set->count; i++)
            if (name_has_word(set->tensors[i].name, "nope"))
                return FAIL(error, STATUS_BAD_INPUT,
                            "'%s' beside '%s' is only a part of each vector; join the parts along their last axis, or "
                            "take this one alone with --tensors %s=%s",
                            name, set->tensors[i].name, role_name(role), name);
    }
    return STATUS_OK;
}

// A cache holds every layer of the model, whichever were recorded.
static bool is_only_cached(const LayerTensors *layer) {
    const Tensor *k = layer->tensors[ROLE_K];
    return !layer->tensors[ROLE_Q] && (k->is_nested || name_has_word(k->name, "past"));
}

static Status assign(TensorSet *set, const Naming *naming, int default_number, LayerTensors **layers, int *count,
                     Error *error) {
    SCOPED_ARENA(scratch);
    LayerTensors *table = ARENA_NEW(&scratch, LayerTensors, MOST_LAYERS + 1);
    TRY(arena_check(&scratch, error));
    TRY(fill_table(set, naming, table, error));
    const LayerTensors shared = table[0];
    *count = 0;
    for (int number = 0; number < MOST_LAYERS; number++) {
        LayerTensors layer = table[number + 1];
        if (!layer.tensors[ROLE_Q] && !layer.tensors[ROLE_K]) continue;
        layer.number = number;
        for (Role role = 0; role < ROLE_COUNT; role++)
            if (!layer.tensors[role]) layer.tensors[role] = shared.tensors[role];
        if (!is_only_cached(&layer)) table[(*count)++] = layer;
    }
    const bool is_numbered = *count > 0;
    if (!is_numbered) {
        *count = 1;
        table[0].number = default_number >= 0 && default_number < MOST_LAYERS ? default_number : 0;
    }
    for (int i = 0; i < *count; i++) {
        for (Role role = ROLE_Q; role <= ROLE_K; role++)
            if (!table[i].tensors[role])
                return refuse_missing(set, role, is_numbered ? table[i].number : UNNUMBERED, error);
        TRY(check_whole_vectors(set, naming, &table[i], error));
    }
    *layers = ARENA_NEW(&set->arena, LayerTensors, *count);
    TRY(arena_check(&set->arena, error));
    memcpy(*layers, table, *count * sizeof *table);
    return STATUS_OK;
}

// Pickled objects are looked into only if the plain tensors are no workload, so that a cache saved beside those is no
// rival.
Status roles_assign(TensorSet *set, const char *by_hand, int default_number, LayerTensors **layers, int *count,
                    Error *error) {
    Naming naming = {.by_place = !by_hand && is_sequence_of_triples(set)};
    TRY(parse_naming(by_hand, &set->arena, &naming, error));
    if (assign(set, &naming, default_number, layers, count, error) == STATUS_OK) return STATUS_OK;
    naming.with_nested = true;
    return assign(set, &naming, default_number, layers, count, error);
}
