#include "engine/workloads/formats/torch.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/base/param.h"
#include "engine/workloads/formats/constants.h"
#include "engine/workloads/formats/pickle.h"

enum { MOST_NESTING = 32, MOST_VISITS = 1 << 24, PATH_SIZE = 512 };

// Older types are named by their storage class, and newer ones by their dtype.
static const struct {
    const char *name;
    Element element;
} TYPES[] = {{"FloatStorage", ELEMENT_F32},   {"HalfStorage", ELEMENT_F16}, {"BFloat16Storage", ELEMENT_BF16},
             {"DoubleStorage", ELEMENT_F64},  {"ByteStorage", ELEMENT_U8},  {"CharStorage", ELEMENT_I8},
             {"ShortStorage", ELEMENT_I16},   {"IntStorage", ELEMENT_I32},  {"LongStorage", ELEMENT_I64},
             {"float8_e4m3fn", ELEMENT_E4M3}, {"uint16", ELEMENT_U16},      {"uint32", ELEMENT_U32},
             {"uint64", ELEMENT_U64},         {"BoolStorage", ELEMENT_BOOL}};

typedef struct {
    TensorSet *set;
    const TorchStorages *storages;
    int visits;
    int objects; // that the path leads through
    char path[PATH_SIZE];
} Walk;

static Element element_of(const Pickled *type) {
    for (int i = 0; i < COUNT_OF(TYPES); i++)
        if (pickled_is(type, TYPES[i].name)) return TYPES[i].element;
    return ELEMENT_OTHER;
}

// The number of axes, or -1 unless it is a short sequence of integers.
static int read_axes(const Pickled *sequence, int64_t axes[MOST_AXES]) {
    int rank = 0;
    for (const PickledItem *item = sequence->first; item; item = item->next) {
        if (rank == MOST_AXES || item->value->kind != PICKLED_INTEGER) return -1;
        axes[rank++] = item->value->integer;
    }
    return sequence->kind == PICKLED_SEQUENCE ? rank : -1;
}

// The arguments are a storage, an offset, a shape, strides, two that do not matter, from version 3 a dtype, and perhaps
// flags that negate or conjugate the elements. A storage is ("storage", class, key, device, size).
static Status add_tensor(Walk *walk, const Pickled *arguments, bool has_dtype, Error *error) {
    const Pickled *storage = pickled_at(arguments, 0), *offset = pickled_at(arguments, 1);
    Tensor tensor = {.name = walk->path, .big_endian = walk->storages->big_endian, .is_nested = walk->objects > 0};
    tensor.rank = read_axes(pickled_at(arguments, 2), tensor.shape);
    if (storage->kind != PICKLED_PERSISTENT || pickled_at(storage->argument, 2)->kind != PICKLED_TEXT ||
        offset->kind != PICKLED_INTEGER || offset->integer < 0 || offset->integer > INT64_MAX / 8 || tensor.rank < 0 ||
        read_axes(pickled_at(arguments, 3), tensor.strides) != tensor.rank)
        return FAIL(error, STATUS_BAD_INPUT, "tensor '%s' is malformed, or has over %d axes", walk->path, MOST_AXES);
    tensor.element = element_of(has_dtype ? pickled_at(arguments, 6) : pickled_at(storage->argument, 1));
    if (pickled_at(arguments, has_dtype ? 7 : 6)->first) tensor.element = ELEMENT_OTHER;
    tensor.offset = offset->integer * element_size(tensor.element);
    const Pickled *key = pickled_at(storage->argument, 2);
    char name[PATH_SIZE];
    snprintf(name, sizeof name, "%.*s", key->length, key->text);
    TRY(walk->storages->find(walk->storages->context, name, &tensor.storage, error));
    return tensor_set_add(walk->set, &tensor, error);
}

// Empty for what is not a number or a text.
static void spell(const Pickled *value, char *text, size_t size) {
    *text = '\0';
    if (value->kind == PICKLED_INTEGER) snprintf(text, size, "%" PRId64, value->integer);
    if (value->kind == PICKLED_REAL) snprintf(text, size, "%.17g", value->real);
    if (value->kind == PICKLED_TEXT) snprintf(text, size, "%.*s", MIN(value->length, (int)size), value->text);
}

static Status visit(Walk *walk, Pickled *value, int depth, Error *error);

static Status visit_items(Walk *walk, Pickled *container, int depth, Error *error) {
    if (container->is_visited) return STATUS_OK; // it contains itself
    container->is_visited = true;
    const size_t length = strlen(walk->path);
    int64_t place = 0;
    for (const PickledItem *item = container->first; item; item = item->next) {
        const Pickled number = {.kind = PICKLED_INTEGER, .integer = place++}, *key = &number;
        if (container->kind != PICKLED_SEQUENCE) {
            key = item->value;
            if (!(item = item->next)) break;
        }
        char step[PATH_SIZE];
        spell(key, step, sizeof step);
        snprintf(walk->path + length, PATH_SIZE - length, "%s%s", length ? "." : "", step);
        TRY(visit(walk, item->value, depth + 1, error));
    }
    container->is_visited = false;
    return STATUS_OK;
}

// What is not read is still listed, so that positions or a scale in such a form are refused and not passed over.
static Status add_object(Walk *walk, Error *error) {
    return tensor_set_add(walk->set, &(Tensor){.name = walk->path, .element = ELEMENT_OTHER, .is_object = true}, error);
}

static Status add_number(Walk *walk, const Pickled *value, Error *error) {
    double *number = ARENA_NEW(&walk->set->arena, double, 1);
    TRY(arena_check(&walk->set->arena, error));
    *number = value->kind == PICKLED_REAL ? value->real : (double)value->integer;
    Tensor tensor = tensor_wrap(walk->path, ELEMENT_F64, number, 0, NULL);
    tensor.is_nested = walk->objects > 0;
    return tensor_set_add(walk->set, &tensor, error);
}

static bool is_number(const Pickled *value) {
    return value->kind == PICKLED_INTEGER || value->kind == PICKLED_REAL;
}

// Such as [3, 4] or [(3, 6)].
static bool is_list_of_numbers(const Pickled *value) {
    const Pickled *first = pickled_at(value, 0);
    return is_number(first) || is_number(pickled_at(first, 0));
}

// The items of a long list have numbers for keys, and are too many to be worth listing.
static bool has_word_for_key(const Walk *walk) {
    const char *dot = strrchr(walk->path, '.'), *key = dot ? dot + 1 : walk->path;
    return key[strspn(key, "0123456789")] != '\0';
}

// An object's own settings are many, so only its tensors and constants are listed.
static bool is_worth_listing(const Walk *walk) {
    return !walk->objects && has_word_for_key(walk);
}

// A value that has no use is listed, so that it can be named as unused.
static Status add_other(Walk *walk, Error *error) {
    if (!is_worth_listing(walk)) return STATUS_OK;
    return tensor_set_add(walk->set, &(Tensor){.name = walk->path, .element = ELEMENT_OTHER}, error);
}

static Status visit_object(Walk *walk, Pickled *object, int depth, Error *error) {
    const int listed = walk->set->count;
    const size_t length = strlen(walk->path);
    walk->objects++;
    TRY(object->state ? visit(walk, object->state, depth + 1, error) : visit_items(walk, object, depth, error));
    walk->objects--;
    walk->path[length] = '\0';
    return walk->set->count == listed ? add_other(walk, error) : STATUS_OK;
}

static Status visit_call(Walk *walk, Pickled *call, int depth, Error *error) {
    const Pickled *callee = call->callee, *arguments = call->argument;
    if (pickled_is(callee, "_rebuild_from_type_v2")) { // a subclass, or a tensor with attributes
        callee = pickled_at(arguments, 0);
        arguments = pickled_at(arguments, 2);
    }
    if (pickled_is(callee, "_rebuild_tensor_v2")) return add_tensor(walk, arguments, false, error);
    if (pickled_is(callee, "_rebuild_tensor_v3")) return add_tensor(walk, arguments, true, error);
    if (pickled_is(callee, "_rebuild_parameter") || pickled_is(callee, "_rebuild_parameter_with_state"))
        return visit(walk, pickled_at(arguments, 0), depth + 1, error);
    if (pickled_is(callee, "OrderedDict") || pickled_is(callee, "defaultdict"))
        return visit_items(walk, call, depth, error);
    const bool is_numpy =
        pickled_is(callee, "scalar") || pickled_is(callee, "_reconstruct") || pickled_is(callee, "_frombuffer");
    if (!is_numpy) return visit_object(walk, call, depth, error);
    return is_worth_listing(walk) ? add_object(walk, error) : STATUS_OK;
}

static Status visit(Walk *walk, Pickled *value, int depth, Error *error) {
    if (depth > MOST_NESTING && walk->objects) return STATUS_OK; // such as a whole model, saved beside the tensors
    if (depth > MOST_NESTING || ++walk->visits > MOST_VISITS)
        return FAIL(error, STATUS_BAD_INPUT, "the pickle nests over %d deep or holds over %d values", MOST_NESTING,
                    MOST_VISITS);
    if (is_list_of_numbers(value) && is_worth_listing(walk)) TRY(add_object(walk, error));
    if (value->kind == PICKLED_SEQUENCE || value->kind == PICKLED_DICTIONARY)
        return visit_items(walk, value, depth, error);
    if (value->kind == PICKLED_CALL) return visit_call(walk, value, depth, error);
    const bool is_constant = constant_named(walk->path) != NULL;
    if (is_number(value)) return is_constant || is_worth_listing(walk) ? add_number(walk, value, error) : STATUS_OK;
    if (value->kind != PICKLED_TEXT) return is_constant ? STATUS_OK : add_other(walk, error); // a constant may be None
    if (!is_constant && param_word_index("model|layout", walk->path) < 0) return add_other(walk, error);
    char text[PATH_SIZE / 2];
    spell(value, text, sizeof text);
    return tensor_set_note(walk->set, walk->path, text, error);
}

Status torch_read(TensorSet *set, const uint8_t *pickle, size_t size, const TorchStorages *storages, Error *error) {
    SCOPED_ARENA(arena);
    Pickled *root = NULL;
    TRY(pickle_parse(pickle, size, &arena, &root, error));
    return visit(&(Walk){.set = set, .storages = storages}, root, 0, error);
}
