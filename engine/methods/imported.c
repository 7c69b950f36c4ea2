// Scores a selection that was made elsewhere: `indices` as --save writes them, for each KV head or each query head.
#include "engine/base/numbers.h"
#include "engine/base/rank.h"
#include "engine/methods/files.h"
#include "engine/methods/registry.h"

static const Param PARAMS[] = {
    {"indices", PARAM_PATH, STAGE_PLAN, NULL, .tensors = "indices",
     .help = "a file whose tensor 'indices' holds the chosen keys, as --save writes it"},
    {"selection-bytes", PARAM_REAL, STAGE_PLAN, NULL, 0, 1e6, .steps = "0|4|8|16|32|64|128|256", .unit = "bytes",
     .help = "what choosing those keys reads for each key of each KV head; it joins bytes_read"},
    {"selection-us", PARAM_REAL, STAGE_STEP, NULL, 0, 1e9, .steps = "0|10|100|1000", .unit = "microseconds",
     .help = "what choosing them takes in one step of one layer; it joins step_us"},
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

// Opens the file of --indices, and finds the layer's tensor and the rule that its shape stands for.
static Status find_lists(const Prompt *prompt, TensorSet *set, const Tensor **found, GroupRule *rule, Error *error) {
    const KvCache *cache = &prompt->cache;
    const char *path = settings_get(prompt->settings, "indices");
    if (!path) return FAIL(error, STATUS_BAD_INPUT, "--method imported needs --indices FILE");
    if (prompt->steps == 0)
        return FAIL(error, STATUS_BAD_INPUT, "--method imported needs a workload whose queries are known");
    TRY(prompt->files->open_tensors(set, path, error));
    const Tensor *tensor = *found = find_layer_tensor(set, prompt->layer, "indices");
    if (!tensor) tensor = *found = tensor_set_find(set, ""); // the one array of a bare .npy file
    if (!tensor || tensor->rank == 0)
        return FAIL(error, STATUS_BAD_INPUT, "--indices %s: there is no tensor layers.%d.indices or indices", path,
                    prompt->layer);
    const int64_t width = tensor->shape[tensor->rank - 1];
    const int heads = cache->kv_heads * cache->group;
    const bool shared = TENSOR_FITS(tensor, prompt->slots, cache->kv_heads, prompt->steps, width);
    if (width < 1 || width > MOST_KEYS || (!shared && !TENSOR_FITS(tensor, prompt->slots, heads, prompt->steps, width)))
        return FAIL(error, STATUS_BAD_INPUT,
                    "--indices %s: %s is %s, and should be [%d or %d heads, %d queries, keys]; --queries sets how many "
                    "are evaluated",
                    path, tensor->name, tensor_shape_text(tensor).text, cache->kv_heads, heads, prompt->steps);
    if (!shared || *rule == GROUP_HEAD) *rule = shared ? GROUP_MAX : GROUP_HEAD;
    return STATUS_OK;
}

static Status describe(const Prompt *largest, Needs *needs, Error *error) {
    SCOPED_TENSOR_SET(set);
    const Tensor *tensor = NULL;
    TRY(find_lists(largest, &set, &tensor, &needs->rule, error));
    needs->list_length = (int)tensor->shape[tensor->rank - 1];
    needs->bytes_per_key = largest->cache.kv_heads * settings_number(largest->settings, "selection-bytes", 0);
    return STATUS_OK;
}

// Leaves the request's lists as host [steps, lists, width] in the allotment, which asks for the longest of them.
static Status read_lists(const Prompt *prompt, const Tensor *tensor, const Needs *needs, Arena *arena,
                         Allotment *allotment, Error *error) {
    SCOPED_ARENA(scratch);
    const size_t lists = (size_t)decode_lists(&prompt->cache, needs->rule), steps = (size_t)prompt->steps;
    const size_t width = (size_t)needs->list_length;
    const int32_t *given = NULL;
    int32_t *kept = allotment->state = ARENA_NEW(arena, int32_t, steps * lists * width);
    TRY(arena_check(arena, error));
    TRY(tensor_read_integers(tensor, &scratch, &given, error));
    given += prompt->slot * lists * steps * width;
    allotment->budget.keys = needs->list_length;
    for (size_t i = 0; i < steps * lists; i++) {
        int count = 0;
        memcpy(kept + i * width, given + (i % lists * steps + i / lists) * width, width * sizeof *kept);
        TRY(check_list(kept + i * width, (int)width, (int)(i / lists), &count, error));
        allotment->asked = MAX(allotment->asked, count);
        // The file counts a request's padding among its keys.
        for (int32_t *key = kept + i * width; key < kept + i * width + count; key++) {
            if (*key < prompt->cache.first_token)
                return FAIL(error, STATUS_BAD_INPUT, "query %d lists key %d, which is padding", (int)(i / lists), *key);
            *key -= prompt->cache.first_token;
        }
    }
    return STATUS_OK;
}

static Status make_plan(const Prompt *prompt, const void *state, const Needs *needs, Arena *arena, Allotment *allotment,
                        Error *error) {
    (void)state;
    SCOPED_TENSOR_SET(set);
    const Tensor *tensor = NULL;
    TRY(find_lists(prompt, &set, &tensor, &(GroupRule){needs->rule}, error));
    const Status status = read_lists(prompt, tensor, needs, arena, allotment, error);
    if (status != STATUS_OK) error_add_context(error, "--indices %s", settings_get(prompt->settings, "indices"));
    return status;
}

static Status step(const Prompt *prompt, const void *index, const Allotment *allotment, const Decode *decode,
                   int number, Error *error) {
    (void)index;
    Backend *backend = prompt->backend;
    const size_t size = (size_t)decode_lists(&prompt->cache, decode->rule) * decode->budget;
    const int32_t *keys = (const int32_t *)allotment->state + number * size;
    const int padding = prompt->cache.first_token;
    for (size_t i = 0; i < size; i++)
        if (keys[i] >= decode->end || (keys[i] >= 0 && keys[i] < decode->first))
            return FAIL(error, STATUS_BAD_INPUT, "--indices lists key %d for query %d, which sees only keys %d to %d",
                        keys[i] + padding, number, decode->first + padding, decode->end - 1 + padding);
    TRY(backend->upload(backend, decode->indices, keys, size * sizeof *keys, error));
    return backend->attention->attend_listed(backend, &prompt->cache, decode, NULL, error);
}

const Method IMPORTED_METHOD = {
    .name = "imported",
    .kind = KIND_ATTENTION,
    .revision = 1,
    .params = {PARAMS, GROUP_PARAMS},
    .untuned = true,
    .attention = {.describe = describe, .plan = make_plan, .step = step},
};
