#include "engine/ops/library.h"

#include <math.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/base/spelling.h"
#include "engine/base/value_list.h"
#include "engine/kernels/cpu/cpu.h"
#include "engine/kernels/reference/reference.h"
#include "engine/methods/host_rows.h"
#include "engine/methods/registry.h"

Error *library_error(void) {
    static _Thread_local Error last;
    return &last;
}

const char *keysieve_error(void) {
    return library_error()->message;
}

Status check_size(const char *name, const void *given, size_t known, Error *error) {
    const size_t size = *(const size_t *)given;
    if (size < known) return FAIL(error, STATUS_BAD_INPUT, "set the `size` of %s to its sizeof, not %zu", name, size);
    for (size_t i = known; i < size; i++)
        if (((const char *)given)[i])
            return FAIL(error, STATUS_BAD_INPUT, "this %s sets a member that needs a newer keysieve", name);
    return STATUS_OK;
}

static Status check_shape(const KeysieveShape *shape, Error *error) {
    if (shape->dtype < KEYSIEVE_FP32 || shape->dtype > KEYSIEVE_BF16)
        return FAIL(error, STATUS_BAD_INPUT, "the dtype %d is none of fp32, fp16 and bf16", shape->dtype);
    if (shape->slots < 1 || shape->heads < 1 || shape->kv_heads < 1 || shape->dim < 1 || shape->value_dim < 0 ||
        shape->max_keys < 1 || shape->heads % shape->kv_heads)
        return FAIL(error, STATUS_BAD_INPUT,
                    "batch, heads, keys and dim must be positive, and heads a multiple of kv_heads");
    if (shape->layer < 0 || shape->layer == INT32_MAX || shape->window < 0 || !(shape->scale >= 0) ||
        !(shape->softcap >= 0) || isinf(shape->scale + shape->softcap))
        return FAIL(error, STATUS_BAD_INPUT, "layer, window, scale and softcap must be finite and not negative");
    if (shape->slots > MOST_BATCH || shape->heads > MOST_HEADS || MAX(shape->dim, shape->value_dim) > MOST_DIM ||
        shape->max_keys > MOST_KEYS)
        return FAIL(error, STATUS_BAD_INPUT, "the limits are %d requests, %d heads, dimension %d and %d keys",
                    MOST_BATCH, MOST_HEADS, MOST_DIM, MOST_KEYS);
    return STATUS_OK;
}

static Status find_method(const char *typed, Kind kind, const Method **method, Error *error) {
    char known[PARAM_TEXT_SIZE] = "";
    for (int i = 0; (*method = method_at(i)); i++) {
        if ((*method)->kind != kind) continue;
        if (spelling_matches(typed, (*method)->name)) return STATUS_OK;
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", known[0] ? "|" : "", (*method)->name);
    }
    return FAIL(error, STATUS_BAD_INPUT, "--method takes %s for %s, not '%s'", known,
                kind == KIND_ATTENTION ? "attention" : "an indexer", typed);
}

// Moves the rows' values from `given` to `resolved` in their canonical spelling, and adds the defaults of the rest.
static Status take_rows(const Param *row, Settings *given, Settings *resolved, Error *error) {
    for (; row && row->name; row++) {
        const char *text = settings_get(given, row->name);
        char canonical[PARAM_TEXT_SIZE];
        if (text) TRY(value_parse(row, text, canonical, error));
        if (text || row->initial) TRY(settings_set(resolved, row->name, text ? canonical : row->initial, error));
        settings_remove(given, row->name);
    }
    return STATUS_OK;
}

static Status resolve(const char *const *params, const Method *usual, OpenLayer *layer, Error *error) {
    static const Param COMMON[][3] = {
        [KIND_ATTENTION] = {BACKEND_PARAM, DENSE_LAYERS_PARAM}, [KIND_INDEXER] = {BACKEND_PARAM}};
    layer->plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!layer->plain) return FAIL(error, STATUS_FAILED, "out of memory");
    SCOPED(visit_end) Visit visit = {.callers = uselocale(layer->plain)};
    Settings given = {0};
    for (; params && params[0]; params += 2) {
        if (!params[1]) return FAIL(error, STATUS_BAD_INPUT, "--%s needs a value", params[0]);
        TRY(settings_set(&given, params[0], params[1], error));
    }
    const char *typed = settings_get(&given, "method");
    TRY(find_method(typed ? typed : usual->name, usual->kind, &layer->method, error));
    settings_remove(&given, "method");
    TRY(take_rows(COMMON[usual->kind], &given, &layer->settings, error));
    for (int i = 0; i < METHOD_TABLES; i++) TRY(take_rows(layer->method->params[i], &given, &layer->settings, error));
    Setting left = {0};
    if (!settings_next(&given, &left)) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "--%s does not apply to %s", left.name, layer->method->name);
}

static Status open_backend(const Settings *settings, int device, Backend **backend, Error *error) {
    const char *name = settings_get(settings, "backend");
    const bool is_auto = strcmp(name, "auto") == 0, is_cuda = strcmp(name, "cuda") == 0;
    if (device == KEYSIEVE_HOST && is_cuda)
        return FAIL(error, STATUS_BAD_INPUT, "--backend cuda needs tensors on a GPU, and these are on the host");
    if (device >= 0 && !is_cuda && !is_auto)
        return FAIL(error, STATUS_BAD_INPUT, "--backend %s needs tensors on the host, and these are on a GPU", name);
    if (device >= 0 || is_cuda) return library_open_gpu(device, backend, error);
    if (device == CURRENT_DEVICE && is_auto && library_open_gpu(device, backend, &(Error){0}) == STATUS_OK)
        return STATUS_OK;
    return (strcmp(name, "reference") == 0 ? reference_backend_open : cpu_backend_open)(backend, error);
}

Status layer_open(const KeysieveShape *shape, const char *const *params, OpenLayer *layer, Error *error) {
    TRY(check_shape(shape, error));
    TRY(resolve(params, &BINARYPC_METHOD, layer, error));
    if (shape->layer < settings_int(&layer->settings, "dense-layers", 0)) layer->method = &DENSE_METHOD;
    layer->prompt = (Prompt){
        .files = &LIBRARY_FILE_READERS,
        .settings = &layer->settings,
        .cache = {.type = (DType)shape->dtype,
                  .sequences = shape->slots * shape->kv_heads,
                  .group = shape->heads / shape->kv_heads,
                  .dim = shape->dim,
                  .capacity = shape->max_keys,
                  .kv_heads = shape->kv_heads,
                  .value_dim = shape->value_dim > 0 ? shape->value_dim : shape->dim,
                  .scale = shape->scale > 0 ? shape->scale : (float)(1 / sqrt(shape->dim)),
                  .softcap = shape->softcap},
        .window = shape->window,
        .layer = shape->layer,
        .model_layers = MAX(shape->layer_count, shape->layer + 1),
    };
    return open_backend(&layer->settings, shape->device, &layer->prompt.backend, error);
}

Status layer_open_indexer(int device, const char *const *params, OpenLayer *layer, Error *error) {
    TRY(resolve(params, &DOSA_METHOD, layer, error));
    return open_backend(&layer->settings, device, &layer->prompt.backend, error);
}

void layer_close(OpenLayer *layer) {
    if (layer->prompt.backend) layer->prompt.backend->close(layer->prompt.backend);
    if (layer->plain) freelocale(layer->plain);
}

Status visit_begin(const OpenLayer *layer, void *stream, Visit *visit, Error *error) {
    visit->callers = uselocale(layer->plain);
    TRY(layer->prompt.backend->enter(layer->prompt.backend, stream, error));
    visit->backend = layer->prompt.backend;
    return STATUS_OK;
}

void visit_end(Visit *visit) {
    if (visit->backend) visit->backend->leave(visit->backend, visit->release_scratch);
    if (visit->callers) uselocale(visit->callers);
}

Status read_earlier_queries(const Plan *plan, const void *queries, int given, Arena *arena, Requests *requests,
                            Error *error) {
    const KvCache *cache = &plan->layer.cache;
    const size_t heads = (size_t)requests->count * cache->kv_heads * cache->group, dim = (size_t)cache->dim;
    const int count = MIN(given, plan->needs.queries);
    float *wide = ARENA_NEW(arena, float, (heads * count * dim));
    int32_t *positions = ARENA_NEW(arena, int32_t, count);
    TRY(arena_check(arena, error));
    if (count > 0 && count == given) TRY(download_rows(&plan->layer, queries, 0, heads * count, wide, error));
    for (size_t head = 0; count > 0 && count < given && head < heads; head++)
        TRY(download_rows(&plan->layer, queries, ((head + 1) * given - count) * dim, (size_t)count,
                          wide + head * count * dim, error));
    for (int i = 0; i < count; i++) positions[i] = requests->prompt_keys - count + i;
    requests->earlier = count;
    requests->earlier_q = wide;
    requests->earlier_positions = positions;
    return STATUS_OK;
}
