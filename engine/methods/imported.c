// Scores a selection that was made elsewhere: `indices` as --save writes them, for each KV head or each query head.
#include "engine/base/numbers.h"
#include "engine/base/rank.h"
#include "engine/methods/files.h"
#include "engine/methods/registry.h"

static const Param PARAMS[] = {
    {"indices", PARAM_PATH, STAGE_PLAN, NULL,
     .help = "a file whose tensor 'indices' holds the chosen keys, as --save writes it"},
    {0},
};

// Sorts one list and counts its keys.
static Status check_list(int32_t *keys, int width, int step, int *count, Error *error) {
    for (int i = 0; i < width; i++)
        if (keys[i] < -1)
            return FAIL(error, STATUS_BAD_INPUT, "query %d lists the key %d; only -1 may pad a list", step, keys[i]);
    *count = keys_sort(keys, width);
    for (int i = 1; i < *count; i++)
        if (keys[i] == keys[i - 1]) return FAIL(error, STATUS_BAD_INPUT, "query %d lists key %d twice", step, keys[i]);
    return STATUS_OK;
}

// Leaves host [steps, lists, width] in the plan, whose budget is the longest list.
static Status read_lists(const Prompt *prompt, TensorSet *set, Arena *arena, Plan *plan, Error *error) {
    const KvCache *cache = &prompt->cache;
    const Tensor *tensor = find_layer_tensor(set, prompt->layer, "indices");
    if (!tensor || tensor->rank == 0)
        return FAIL(error, STATUS_BAD_INPUT, "there is no tensor layers.%d.indices or indices", prompt->layer);
    const int64_t width = tensor->shape[tensor->rank - 1], batch = cache->sequences / prompt->kv_heads;
    const int heads = prompt->kv_heads * cache->group;
    const bool shared = TENSOR_FITS(tensor, batch, prompt->kv_heads, prompt->steps, width);
    if (width < 1 || width > MOST_KEYS || (!shared && !TENSOR_FITS(tensor, batch, heads, prompt->steps, width)))
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s is %s, and should be [%d or %d heads, %d queries, keys]; --queries sets how many are evaluated",
                    tensor->name, tensor_shape_text(tensor).text, prompt->kv_heads, heads, prompt->steps);
    if (!shared || plan->decode.rule == GROUP_HEAD) plan->decode.rule = shared ? GROUP_MAX : GROUP_HEAD;
    plan->decode.budget = (int)width;
    const size_t lists = (size_t)decode_lists(cache, plan->decode.rule), steps = (size_t)prompt->steps;
    const int32_t *given = NULL;
    int32_t *kept = plan->state = ARENA_NEW(arena, int32_t, steps * lists * width);
    TRY(arena_check(arena, error));
    TRY(tensor_read_integers(tensor, &set->arena, &given, error));
    for (size_t i = 0; i < steps * lists; i++) {
        int count = 0;
        memcpy(kept + i * width, given + (i % lists * steps + i / lists) * width, width * sizeof *kept);
        TRY(check_list(kept + i * width, (int)width, (int)(i / lists), &count, error));
        plan->budget = MAX(plan->budget, count);
    }
    return STATUS_OK;
}

static Status make_plan(const Prompt *prompt, const void *index, Arena *arena, Plan *plan, Error *error) {
    (void)index;
    const char *path = settings_get(prompt->settings, "indices");
    if (!path) return FAIL(error, STATUS_BAD_INPUT, "--method imported needs --indices FILE");
    if (prompt->steps == 0)
        return FAIL(error, STATUS_BAD_INPUT, "--method imported needs a workload whose queries are known");
    SCOPED_TENSOR_SET(set);
    TRY(prompt->files->open_tensors(&set, path, error));
    const Status status = read_lists(prompt, &set, arena, plan, error);
    if (status != STATUS_OK) error_add_context(error, "--indices %s", path);
    return status;
}

static Status step(const Prompt *prompt, const void *index, const Plan *plan, const Decode *decode, int number,
                   Error *error) {
    (void)index;
    Backend *backend = prompt->backend;
    const size_t size = (size_t)decode_lists(&prompt->cache, decode->rule) * decode->budget;
    const int32_t *keys = (const int32_t *)plan->state + number * size;
    for (size_t i = 0; i < size; i++)
        if (keys[i] >= decode->end || (keys[i] >= 0 && keys[i] < decode->first))
            return FAIL(error, STATUS_BAD_INPUT, "--indices lists key %d for query %d, which sees only keys %d to %d",
                        keys[i], number, decode->first, decode->end - 1);
    TRY(backend->upload(backend, decode->indices, keys, size * sizeof *keys, error));
    return backend->attention->attend_listed(backend, &prompt->cache, decode, NULL, error);
}

const Method IMPORTED_METHOD = {
    .name = "imported",
    .kind = KIND_ATTENTION,
    .revision = 1,
    .params = {PARAMS, GROUP_PARAMS},
    .untuned = true,
    .attention = {.plan = make_plan, .step = step},
};
