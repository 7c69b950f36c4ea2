// Lays out a plan's memory, and takes a method through its stages. A step runs for the whole batch at once where the
// kernels can read the requests' lengths themselves, and otherwise for one request after another.
#include "engine/ops/plan.h"

#include <string.h>

#include "engine/base/numbers.h"

enum { ALIGNMENT = 256 };

// The plan stage's memory opens with every slot's budget, and the method's own arrays follow.
static size_t budget_table_bytes(const Plan *plan) {
    return ROUND_UP(plan->layer.slots * sizeof(Budget), ALIGNMENT);
}

static Budget *budget_table(const PlanMemory *memory) {
    return (Budget *)(void *)memory->budgets;
}

static void allocate_slots(const Plan *plan, Arena *arena, PlanMemory *memory) {
    Slot *slots = ARENA_NEW(arena, Slot, plan->layer.slots);
    if (slots && memory->slots) memcpy(slots, memory->slots, plan->layer.slots * sizeof *slots);
    memory->slots = slots;
}

void plan_allocate_index(const Plan *plan, Arena *arena, PlanMemory *memory) {
    memory->index = BACKEND_NEW(plan->layer.backend, arena, char, plan->needs.index_bytes);
    allocate_slots(plan, arena, memory);
}

void plan_allocate_budgets(const Plan *plan, Arena *arena, PlanMemory *memory) {
    memory->budgets = BACKEND_NEW(plan->layer.backend, arena, char, plan->budget_bytes);
    memory->workspace = BACKEND_NEW(plan->layer.backend, arena, char, plan->workspace_bytes);
    allocate_slots(plan, arena, memory);
}

Prompt plan_prompt(const Plan *plan, const KvCache *cache, const PlanMemory *memory, const Requests *requests) {
    Prompt prompt = plan->layer;
    prompt.cache = cache_slice(cache, requests->row, requests->count, requests->first_token);
    prompt.count = requests->prompt_keys;
    prompt.total = requests->total;
    prompt.slot = requests->slot;
    prompt.index_memory = memory->index;
    prompt.plan_memory = memory->budgets ? memory->budgets + budget_table_bytes(plan) : NULL;
    prompt.step_memory = memory->workspace ? memory->workspace + plan->step_memory_at : NULL;
    prompt.earlier = requests->earlier;
    prompt.earlier_q = requests->earlier_q;
    prompt.earlier_positions = requests->earlier_positions;
    return prompt;
}

// An untuned method takes requests one by one, and any other all together.
static int count_parts(const Plan *plan, const Requests *requests) {
    return plan->method->untuned ? requests->count : 1;
}

static Prompt prompt_of_part(const Plan *plan, const KvCache *cache, const PlanMemory *memory, const Requests *requests,
                             int part) {
    Requests own = *requests;
    own.count /= count_parts(plan, requests);
    own.row += part;
    own.slot += part;
    if (own.earlier > 0) own.earlier_q += (size_t)part * cache->kv_heads * cache->group * own.earlier * cache->dim;
    return plan_prompt(plan, cache, memory, &own);
}

Status plan_index(const Plan *plan, const KvCache *cache, const PlanMemory *memory, const Requests *requests,
                  Arena *arena, Error *error) {
    const AttentionStages *stages = &plan->method->attention;
    for (int i = 0; i < requests->count; i++) memory->slots[requests->slot + i] = (Slot){0};
    for (int part = 0; stages->index && part < count_parts(plan, requests); part++) {
        SCOPED_ARENA(scratch);
        const Prompt prompt = prompt_of_part(plan, cache, memory, requests, part);
        TRY(stages->index(&prompt, plan->method->untuned ? arena : &scratch, &memory->slots[prompt.slot].state, error));
    }
    return STATUS_OK;
}

Status plan_append(const Plan *plan, const KvCache *cache, const PlanMemory *memory, const Requests *requests,
                   int first, int count, Error *error) {
    const AttentionStages *stages = &plan->method->attention;
    for (int part = 0; stages->append && count > 0 && part < count_parts(plan, requests); part++) {
        const Prompt prompt = prompt_of_part(plan, cache, memory, requests, part);
        TRY(stages->append(&prompt, memory->slots[prompt.slot].state, first, count, error));
    }
    return STATUS_OK;
}

int plan_refit_interval(const Plan *plan, int fitted) {
    const AttentionStages *stages = &plan->method->attention;
    return stages->refit_interval ? stages->refit_interval(&plan->layer, fitted) : 0;
}

Status plan_refit(const Plan *plan, const KvCache *cache, const PlanMemory *memory, const Requests *requests, int end,
                  Error *error) {
    if (!plan->method->attention.refit) return FAIL(error, STATUS_BAD_INPUT, "%s has no refit", plan->method->name);
    const Prompt prompt = plan_prompt(plan, cache, memory, requests);
    return plan->method->attention.refit(&prompt, end, error);
}

Status plan_allot(const Plan *plan, const KvCache *cache, const PlanMemory *memory, const Requests *requests,
                  Arena *arena, Error *error) {
    SCOPED_ARENA(scratch);
    const Method *method = plan->method;
    Slot *slots = memory->slots + requests->slot;
    Budget *budgets = ARENA_NEW(&scratch, Budget, requests->count);
    TRY(arena_check(&scratch, error));
    for (int i = 0; i < requests->count && !method->attention.every_key; i++) {
        if (i < count_parts(plan, requests)) {
            const Prompt prompt = prompt_of_part(plan, cache, memory, requests, i);
            TRY(method_allot(method, &prompt, slots[i].state, &plan->needs, method->untuned ? arena : &scratch,
                             &slots[i].allotment, error));
        } else {
            slots[i].allotment = slots[0].allotment;
        }
        budgets[i] = slots[i].allotment.budget;
    }
    for (int i = 0; i < requests->count; i++) slots[i].prompt_keys = requests->prompt_keys;
    if (method->attention.every_key) return STATUS_OK;
    Backend *backend = plan->layer.backend;
    return backend->upload(backend, budget_table(memory) + requests->slot, budgets, requests->count * sizeof *budgets,
                           error);
}

static Decode decode_of(const Plan *plan, const Step *step) {
    return (Decode){
        .q = step->q,
        .q_stride = step->q_stride,
        .rule = plan->needs.rule,
        .new_keys = step->new_keys,
        .sink_logits = step->sink_logits,
        .output = step->output,
        .output_type = step->output_type,
        .log_sums = step->log_sums,
        .slow_lists = step->slow_lists,
    };
}

// Steps the whole batch at once, with kernels that find each request's length and slot themselves.
static Status step_together(const Plan *plan, const KvCache *cache, const PlanMemory *memory, const Step *step,
                            Workspace *workspace, Error *error) {
    const Prompt prompt = plan_prompt(plan, cache, memory, &(Requests){.count = step->requests});
    Decode decode = decode_of(plan, step);
    decode.ragged = (Ragged){
        .lengths = step->lengths,
        .first_tokens = step->first_tokens,
        .slots = step->slots,
        .budgets = plan->needs.list_length > 0 ? budget_table(memory) : NULL,
        .slot_count = prompt.slots,
        .window = prompt.window,
    };
    decode.budget = plan->needs.list_length;
    decode.indices = plan_step_lists(plan, memory, step);
    prompt.backend->workspace = workspace;
    const Status status = plan->method->attention.step(&prompt, NULL, NULL, &decode, step->number, error);
    prompt.backend->workspace = NULL;
    return status;
}

static int clamp(int64_t value, int64_t most) {
    return (int)MAX(MIN(value, most), 0);
}

Status plan_read_spans(const Plan *plan, const KvCache *cache, const Step *step, Arena *arena, RequestSpan **spans,
                       Error *error) {
    Backend *backend = plan->layer.backend;
    const size_t count = (size_t)step->requests, size = count * sizeof(int32_t);
    int32_t *lengths = ARENA_NEW(arena, int32_t, 3 * count);
    *spans = ARENA_NEW(arena, RequestSpan, count);
    TRY(arena_check(arena, error));
    int32_t *first_tokens = lengths + count, *slots = first_tokens + count;
    TRY(backend->download(backend, lengths, step->lengths, size, error));
    if (step->first_tokens) TRY(backend->download(backend, first_tokens, step->first_tokens, size, error));
    if (step->slots) TRY(backend->download(backend, slots, step->slots, size, error));
    for (int i = 0; i < step->requests; i++) {
        RequestSpan *span = &(*spans)[i];
        span->slot = step->slots ? clamp(slots[i], plan->layer.slots - 1) : i;
        span->first_token = clamp(first_tokens[i], cache_tokens(cache));
        span->end = clamp(lengths[i], MIN(cache_tokens(cache) - span->first_token, cache->capacity));
        span->first = prompt_first_visible(&plan->layer, span->end - 1);
    }
    return STATUS_OK;
}

// A kernel's lists are as long as its budget, which for one request may be less than the plan's. This spreads them out,
// and ends each with -1: once, or up to its full length if the caller will see it.
static Status spread_lists(const Plan *plan, const Step *step, const Decode *decode, int32_t *lists, Error *error) {
    SCOPED_ARENA(arena);
    Backend *backend = plan->layer.backend;
    const size_t budget = (size_t)decode->budget, length = (size_t)plan->needs.list_length;
    const size_t padding = step->indices ? length - budget : 1;
    int32_t *none = ARENA_NEW(&arena, int32_t, padding);
    TRY(arena_check(&arena, error));
    memset(none, -1, padding * sizeof *none);
    for (size_t list = 0; list < (size_t)plan_lists(plan); list++) {
        int32_t *to = lists + list * length;
        TRY(backend->copy(backend, to, decode->indices + list * budget, budget * sizeof *to, error));
        TRY(backend->upload(backend, to + budget, none, padding * sizeof *to, error));
    }
    return STATUS_OK;
}

static Status find_budget(const Plan *plan, const PlanMemory *memory, const RequestSpan *span, Budget *budget,
                          Error *error) {
    Backend *backend = plan->layer.backend;
    const Slot *slot = &memory->slots[span->slot];
    if (plan->needs.list_length == 0) return STATUS_OK;
    TRY(backend->download(backend, budget, budget_table(memory) + span->slot, sizeof *budget, error));
    if (budget->keys < 1 || budget->keys > plan->needs.list_length || (plan->method->untuned && !slot->prompt_keys))
        return FAIL(error, STATUS_BAD_INPUT, "slot %d has no index", span->slot);
    if (plan->method->untuned && span->end < slot->prompt_keys)
        return FAIL(error, STATUS_BAD_INPUT, "the request in slot %d has %d keys, fewer than its prompt's %d",
                    span->slot, span->end, slot->prompt_keys);
    return STATUS_OK;
}

// Steps one request of the batch, whose length is known on the host.
static Status step_request(const Plan *plan, const KvCache *cache, const PlanMemory *memory, const Step *step,
                           int number, const RequestSpan *span, Error *error) {
    const Method *method = plan->method;
    const Slot *slot = &memory->slots[span->slot];
    const Requests request = {.row = number,
                              .slot = span->slot,
                              .count = 1,
                              .first_token = span->first_token,
                              .prompt_keys = slot->prompt_keys};
    const Prompt prompt = plan_prompt(plan, cache, memory, &request);
    const size_t heads = (size_t)cache->kv_heads * cache->group, first_list = (size_t)number * plan_lists(plan);
    Budget budget = {0};
    TRY(find_budget(plan, memory, span, &budget, error));

    Decode decode = decode_of(plan, step);
    decode.q = (const char *)step->q + number * step->q_stride * dtype_size(cache->type);
    decode.output = (char *)step->output + number * heads * cache->value_dim * dtype_size(step->output_type);
    if (step->log_sums) decode.log_sums += number * heads;
    if (step->slow_lists) decode.slow_lists += first_list;
    decode.first = span->first;
    decode.end = span->end;
    decode.budget = budget.keys;
    decode.sink = budget.sink;
    decode.recent = budget.recent;
    int32_t *lists = NULL;
    if (budget.keys > 0) lists = plan_step_lists(plan, memory, step) + first_list * plan->needs.list_length;
    const bool is_short = budget.keys < plan->needs.list_length;
    decode.indices = is_short ? (int32_t *)(void *)(memory->workspace + plan->packed_lists_at) : lists;

    if (!method->untuned) {
        TRY(method->attention.step(&prompt, NULL, NULL, &decode, step->number, error));
    } else {
        const int added = MIN(step->new_keys, span->end);
        TRY(plan_append(plan, cache, memory, &request, span->end - added, added, error));
        TRY(method->attention.step(&prompt, slot->state, &slot->allotment, &decode, step->number, error));
    }
    return is_short ? spread_lists(plan, step, &decode, lists, error) : STATUS_OK;
}

Status plan_step(const Plan *plan, const KvCache *cache, const PlanMemory *memory, const Step *step, Error *error) {
    if (plan->capturable) {
        Workspace workspace = {.memory = memory->workspace, .bytes = plan->lists_at};
        return step_together(plan, cache, memory, step, &workspace, error);
    }
    SCOPED_ARENA(arena);
    RequestSpan *spans = NULL;
    TRY(plan_read_spans(plan, cache, step, &arena, &spans, error));
    for (int i = 0; i < step->requests; i++)
        if (spans[i].end > 0) TRY(step_request(plan, cache, memory, step, i, &spans[i], error));
    return STATUS_OK;
}

// The kernels that a step uses depend on the size of its batch, so this makes a dry run of every size. No kernel runs,
// and so no array is touched.
static Status measure_workspace(const Plan *plan, size_t *bytes, Error *error) {
    _Alignas(ALIGNMENT) static int32_t untouched[1];
    char *anywhere = (char *)untouched;
    const PlanMemory memory = {.index = anywhere, .budgets = anywhere, .workspace = anywhere};
    Workspace workspace = {.measuring = true};
    KvCache cache = plan->layer.cache;
    cache_pack(&cache, anywhere, anywhere);
    Step step = {.lengths = untouched, .new_keys = 1, .q = anywhere, .output = anywhere};
    for (step.requests = 1; step.requests <= plan->layer.slots; step.requests++)
        TRY(step_together(plan, &cache, &memory, &step, &workspace, error));
    *bytes = ROUND_UP(workspace.bytes, ALIGNMENT);
    return STATUS_OK;
}

Status plan_make(const Method *method, const Prompt *layer, Plan *plan, Error *error) {
    *plan = (Plan){
        .method = method,
        .layer = *layer,
        .capturable = layer->backend->attention->reads_lengths && !method->untuned,
    };
    plan->layer.slots = cache_requests(&layer->cache);
    plan->layer.count = plan->layer.total = layer->cache.capacity;
    Needs *needs = &plan->needs;
    TRY(method_describe(method, &plan->layer, needs, error));
    needs->index_bytes = ROUND_UP(needs->index_bytes, ALIGNMENT);
    plan->budget_bytes = needs->list_length > 0 ? budget_table_bytes(plan) + needs->plan_bytes : 0;

    const size_t request_lists = sizeof(int32_t) * plan_lists(plan) * needs->list_length;
    if (plan->capturable) TRY(measure_workspace(plan, &plan->lists_at, error));
    plan->packed_lists_at = plan->lists_at + ROUND_UP(plan->layer.slots * request_lists, ALIGNMENT);
    plan->step_memory_at = plan->packed_lists_at + (plan->capturable ? 0 : ROUND_UP(request_lists, ALIGNMENT));
    plan->workspace_bytes = plan->step_memory_at + needs->step_bytes;
    return STATUS_OK;
}
