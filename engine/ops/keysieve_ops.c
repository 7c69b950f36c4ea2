// The entry points of keysieve_ops.h: they check the caller's structs, and hand them to plan.h.
#include "engine/ops/keysieve_ops.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/bitmap.h"
#include "engine/base/numbers.h"
#include "engine/ops/library.h"
#include "engine/ops/reads.h"

enum { HOST_ALIGNMENT = 16, DEVICE_ALIGNMENT = 256, ROW_ALIGNMENT = 16 };

struct KeysievePlan {
    OpenLayer layer;
    Plan plan;
    Slot *slots;
    Arena *slot_arenas; // what an untuned method keeps on the host
    Arena arena;
};

static bool is_on_device(const Plan *plan) {
    return plan->layer.backend->memory != &host_allocator;
}

// `steps` is the bitwise or of the strides between rows, in elements.
static Status check_rows(const Plan *plan, const char *name, const void *rows, int64_t steps, int dim, Error *error) {
    const size_t size = dtype_size(plan->layer.cache.type), row_bytes = dim * size;
    const size_t alignment = is_on_device(plan) ? MIN(row_bytes & -row_bytes, ROW_ALIGNMENT) : size;
    if (steps < 0) return FAIL(error, STATUS_BAD_INPUT, "a stride of %s is negative", name);
    if (((uintptr_t)rows | steps * size) % alignment == 0) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "the rows of %s must start at multiples of %zu bytes", name, alignment);
}

static Status read_strides(const Plan *plan, const char *name, const void *rows, KeysieveStrides given, int dim,
                           Strides *strides, Error *error) {
    *strides = (Strides){.page = given.page, .head = given.head, .token = given.token};
    return check_rows(plan, name, rows, given.page | given.head | given.token, dim, error);
}

// `rows` is how many of the cache's rows the call uses.
static Status read_cache(const Plan *plan, const KeysieveCache *given, int rows, KvCache *cache, Error *error) {
    TRY(check_size("KeysieveCache", given, sizeof *given, error));
    if (!given->k || !given->v) return library_refuse_null();
    if (given->pages < 1 || given->page_keys < 1 || (given->page_table && given->table_stride < 1))
        return FAIL(error, STATUS_BAD_INPUT, "a cache's pages, page_keys and table_stride must be positive");
    if (!given->page_table && rows > given->pages)
        return FAIL(error, STATUS_BAD_INPUT, "the cache has %d rows, and the call needs %d", given->pages, rows);
    *cache = plan->layer.cache;
    cache->k = given->k;
    cache->v = given->v;
    cache->pages = given->pages;
    cache->page_keys = given->page_keys;
    cache->page_table = given->page_table;
    cache->table_stride = given->table_stride;
    if (cache_tokens(cache) > INT32_MAX)
        return FAIL(error, STATUS_BAD_INPUT, "a row of the cache has over %d tokens", INT32_MAX);
    TRY(read_strides(plan, "k", given->k, given->k_strides, cache->dim, &cache->k_strides, error));
    return read_strides(plan, "v", given->v, given->v_strides, cache->value_dim, &cache->v_strides, error);
}

static Status check_memory(const Plan *plan, const char *name, const void *memory, size_t bytes, Error *error) {
    const size_t alignment = is_on_device(plan) ? DEVICE_ALIGNMENT : HOST_ALIGNMENT;
    if (bytes == 0 || (memory && (uintptr_t)memory % alignment == 0)) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "the %s must be %zu bytes at a multiple of %zu", name, bytes, alignment);
}

static size_t index_bytes(const Plan *plan) {
    return plan->needs.index_bytes + plan->budget_bytes;
}

static PlanMemory memory_of(const KeysievePlan *plan, char *index, char *workspace) {
    return (PlanMemory){.index = index,
                        .budgets = index ? index + plan->plan.needs.index_bytes : NULL,
                        .workspace = workspace,
                        .slots = plan->slots};
}

static Status make_plan(const KeysieveShape *shape, const char *const *params, KeysievePlan *made, Error *error) {
    TRY(check_size("KeysieveShape", shape, sizeof *shape, error));
    if (shape->device < KEYSIEVE_HOST) return FAIL(error, STATUS_BAD_INPUT, "there is no device %d", shape->device);
    TRY(layer_open(shape, params, &made->layer, error));
    SCOPED(visit_end) Visit visit = {0};
    TRY(visit_begin(&made->layer, NULL, &visit, error));
    TRY(plan_make(made->layer.method, &made->layer.prompt, &made->plan, error));
    made->slots = ARENA_NEW(&made->arena, Slot, shape->slots);
    made->slot_arenas = ARENA_NEW(&made->arena, Arena, shape->slots);
    return arena_check(&made->arena, error);
}

int keysieve_plan(const KeysieveShape *shape, const char *const *params, KeysievePlan **plan, KeysievePlanInfo *info) {
    Error *error = library_error();
    if (plan) *plan = NULL;
    if (!shape || !plan || !info) return library_refuse_null();
    if (info->size < sizeof *info) return check_size("KeysievePlanInfo", info, sizeof *info, error);
    KeysievePlan *made = calloc(1, sizeof *made);
    if (!made) return FAIL(error, STATUS_FAILED, "out of memory");
    const Status status = make_plan(shape, params, made, error);
    if (status != STATUS_OK) {
        keysieve_plan_destroy(made);
        return status;
    }
    const Needs *needs = &made->plan.needs;
    *info = (KeysievePlanInfo){
        .size = info->size,
        .index_bytes = index_bytes(&made->plan),
        .workspace_bytes = made->plan.workspace_bytes,
        .capturable = made->plan.capturable,
        .lists = needs->list_length > 0 ? plan_lists(&made->plan) : 0,
        .list_length = needs->list_length,
        .queries = needs->queries,
    };
    *plan = made;
    return STATUS_OK;
}

static Status check_request(const Plan *plan, const KeysieveRequest *request, bool is_refit, Error *error) {
    TRY(check_size("KeysieveRequest", request, sizeof *request, error));
    const int count = MAX(request->requests, 1), slots = plan->layer.slots, capacity = plan->layer.cache.capacity;
    if (request->query_count > 0 && !request->queries) return library_refuse_null();
    if (request->requests < 0 || request->slot < 0 || request->slot > slots - count)
        return FAIL(error, STATUS_BAD_INPUT, "the plan has slots 0 to %d, and not %d from slot %d on", slots - 1, count,
                    request->slot);
    if (request->row < 0 || request->row > INT32_MAX - count || request->first_key < 0 || request->later_keys < 0)
        return FAIL(error, STATUS_BAD_INPUT, "row, first_key and later_keys must not be negative");
    if (request->prompt_keys < 1 || request->prompt_keys > capacity - request->later_keys || request->query_count < 0 ||
        request->query_count > request->prompt_keys + (is_refit ? request->later_keys : 0))
        return FAIL(error, STATUS_BAD_INPUT,
                    "a prompt has from 1 to %d keys, later ones included, and no more queries than keys", capacity);
    return STATUS_OK;
}

// Each slot of an untuned method has an arena of its own, so its requests go in one at a time.
static Status index_requests(KeysievePlan *own, const KvCache *cache, const PlanMemory *memory, Requests requests,
                             int later_keys, Error *error) {
    const Plan *plan = &own->plan;
    const int end = requests.slot + requests.count;
    const size_t request_floats = (size_t)cache->kv_heads * cache->group * requests.earlier * cache->dim;
    if (plan->method->untuned) requests.count = 1;
    for (; requests.slot < end; requests.slot += requests.count) {
        Arena *arena = &own->slot_arenas[requests.slot];
        arena_free(arena);
        TRY(plan_index(plan, cache, memory, &requests, arena, error));
        TRY(plan_append(plan, cache, memory, &requests, requests.prompt_keys, later_keys, error));
        TRY(plan_allot(plan, cache, memory, &requests, arena, error));
        requests.row += requests.count;
        requests.earlier_q += requests.count * request_floats;
    }
    return plan->layer.backend->finish(plan->layer.backend, error);
}

static Status fit_index(KeysievePlan *plan, const KeysieveCache *cache, const KeysieveRequest *request, void *index,
                        void *stream, bool is_refit) {
    Error *error = library_error();
    if (!plan || !cache || !request) return library_refuse_null();
    TRY(check_request(&plan->plan, request, is_refit, error));
    TRY(check_memory(&plan->plan, "index", index, index_bytes(&plan->plan), error));
    SCOPED(visit_end) Visit visit = {.release_scratch = true};
    TRY(visit_begin(&plan->layer, stream, &visit, error));
    Requests requests = {
        .row = request->row,
        .slot = request->slot,
        .count = MAX(request->requests, 1),
        .first_token = request->first_key,
        .prompt_keys = request->prompt_keys,
        .total = share_base(&plan->plan, request->prompt_keys),
    };
    KvCache read;
    TRY(read_cache(&plan->plan, cache, requests.row + requests.count, &read, error));
    const int64_t tokens = (int64_t)request->first_key + request->prompt_keys + request->later_keys;
    if (tokens > cache_tokens(&read))
        return FAIL(error, STATUS_BAD_INPUT, "the request has %lld tokens, and a row of the cache %lld",
                    (long long)tokens, (long long)cache_tokens(&read));

    SCOPED_ARENA(arena);
    TRY(read_earlier_queries(&plan->plan, request->queries, request->query_count, &arena, &requests, error));
    const PlanMemory memory = memory_of(plan, index, NULL);
    if (!is_refit) return index_requests(plan, &read, &memory, requests, request->later_keys, error);
    TRY(plan_refit(&plan->plan, &read, &memory, &requests, request->prompt_keys + request->later_keys, error));
    return visit.backend->finish(visit.backend, error);
}

int keysieve_plan_index(KeysievePlan *plan, const KeysieveCache *cache, const KeysieveRequest *request, void *index,
                        void *stream) {
    return fit_index(plan, cache, request, index, stream, false);
}

int keysieve_plan_refit_interval(const KeysievePlan *plan, int fitted_keys) {
    return plan ? plan_refit_interval(&plan->plan, fitted_keys) : 0;
}

int keysieve_plan_refit(KeysievePlan *plan, const KeysieveCache *cache, const KeysieveRequest *request, void *index,
                        void *stream) {
    return fit_index(plan, cache, request, index, stream, true);
}

static Status read_batch(const Plan *plan, const KeysieveCache *given_cache, const KeysieveBatch *batch,
                         const void *workspace, KvCache *cache, Step *step, Error *error) {
    TRY(check_size("KeysieveBatch", batch, sizeof *batch, error));
    if (!batch->lengths || !batch->q || !batch->output) return library_refuse_null();
    if (batch->requests < 1 || batch->requests > plan->layer.slots)
        return FAIL(error, STATUS_BAD_INPUT, "the plan takes from 1 to %d requests, not %d", plan->layer.slots,
                    batch->requests);
    if (batch->new_keys < 0) return FAIL(error, STATUS_BAD_INPUT, "new_keys must not be negative");
    if (batch->indices && plan->needs.list_length == 0)
        return FAIL(error, STATUS_BAD_INPUT, "%s attends to every key, and writes no indices", plan->method->name);
    TRY(check_memory(plan, "workspace", workspace, plan->workspace_bytes, error));
    TRY(read_cache(plan, given_cache, batch->requests, cache, error));
    *step = (Step){
        .requests = batch->requests,
        .lengths = batch->lengths,
        .first_tokens = batch->first_keys,
        .slots = batch->slots,
        .new_keys = MAX(MIN(batch->new_keys, cache->capacity), 1),
        .q = batch->q,
        .q_stride = batch->q_stride ? batch->q_stride : (int64_t)cache->kv_heads * cache->group * cache->dim,
        .sink_logits = batch->sink_logits,
        .output = batch->output,
        .output_type = cache->type,
        .log_sums = batch->log_sums,
        .indices = batch->indices,
    };
    return check_rows(plan, "q", step->q, step->q_stride, cache->dim, error);
}

int keysieve_plan_step(KeysievePlan *plan, const KeysieveCache *cache, const KeysieveBatch *batch, void *index,
                       void *workspace, void *stream) {
    Error *error = library_error();
    if (!plan || !cache || !batch) return library_refuse_null();
    KvCache read;
    Step step;
    TRY(read_batch(&plan->plan, cache, batch, workspace, &read, &step, error));
    TRY(check_memory(&plan->plan, "index", index, index_bytes(&plan->plan), error));
    SCOPED(visit_end) Visit visit = {0};
    TRY(visit_begin(&plan->layer, stream, &visit, error));
    const PlanMemory memory = memory_of(plan, index, workspace);
    return plan_step(&plan->plan, &read, &memory, &step, error);
}

int keysieve_plan_reads(KeysievePlan *plan, const KeysieveCache *cache, const KeysieveBatch *batch, void *workspace,
                        void *stream, double *keys_read, double *bytes_read) {
    Error *error = library_error();
    if (!plan || !cache || !batch || !keys_read || !bytes_read) return library_refuse_null();
    KvCache read;
    Step step;
    TRY(read_batch(&plan->plan, cache, batch, workspace, &read, &step, error));
    SCOPED(visit_end) Visit visit = {0};
    TRY(visit_begin(&plan->layer, stream, &visit, error));

    SCOPED_ARENA(arena);
    const PlanMemory memory = memory_of(plan, NULL, workspace);
    const int length = plan->plan.needs.list_length;
    const size_t count = (size_t)plan_lists(&plan->plan) * length;
    int32_t *lists = length > 0 ? ARENA_NEW(&arena, int32_t, count) : NULL;
    uint32_t *seen = ARENA_NEW(&arena, uint32_t, bitmap_words(read.capacity));
    RequestSpan *spans = NULL;
    TRY(plan_read_spans(&plan->plan, &read, &step, &arena, &spans, error));
    for (int i = 0; i < step.requests; i++) {
        keys_read[i] = bytes_read[i] = 0;
        if (spans[i].end == 0) continue;
        if (lists)
            TRY(visit.backend->download(visit.backend, lists, plan_step_lists(&plan->plan, &memory, &step) + i * count,
                                        count * sizeof *lists, error));
        const Reads reads = count_reads(&plan->plan, lists, length, spans[i].end - spans[i].first, seen);
        keys_read[i] = reads.keys;
        bytes_read[i] = reads.bytes;
    }
    return STATUS_OK;
}

void keysieve_plan_destroy(KeysievePlan *plan) {
    if (!plan) return;
    for (int i = 0; plan->slot_arenas && i < plan->plan.layer.slots; i++) arena_free(&plan->slot_arenas[i]);
    arena_free(&plan->arena);
    layer_close(&plan->layer);
    free(plan);
}
