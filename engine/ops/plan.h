// The in-place operations, as the public headers and the replay call them. Nothing else runs a method's step.
//
// A plan holds what is true of a layer's every request. The requests themselves live in the caller's memory, by slot.
#pragma once

#include "engine/methods/method.h"

typedef struct {
    const Method *method;
    Prompt layer; // the largest prompt: it fills every slot, and has neither keys nor memory
    Needs needs;
    bool capturable;     // a step only launches kernels, which read the requests' lengths themselves
    size_t budget_bytes; // of what the plan stage leaves; needs.index_bytes are the index stage's
    size_t workspace_bytes;
    size_t lists_at, packed_lists_at, step_memory_at; // in the workspace, which opens with the kernels' own part
} Plan;

// What the host keeps for a slot. Only the steps of an untuned method read it.
typedef struct {
    int prompt_keys; // 0 until the slot has a budget
    void *state;
    Allotment allotment;
} Slot;

// The first three lie on the back end, zeroed before their first use. The index and the budgets are apart so that one
// index can serve many budgets.
typedef struct {
    char *index, *budgets, *workspace;
    Slot *slots;
} PlanMemory;

// Requests of equal length in consecutive rows of the cache, and in consecutive slots.
typedef struct {
    int row, slot, count;
    int first_token;
    int prompt_keys;
    int total; // the number of keys that a percentage refers to

    // Their last queries before the steps, oldest first. Host.
    int earlier;
    const float *earlier_q;           // [count, heads, earlier, dim]
    const int32_t *earlier_positions; // [earlier], among the requests' own keys
} Requests;

// One decode step; keysieve_ops.h describes the arrays, which lie on the back end.
typedef struct {
    int requests;
    const int32_t *lengths, *first_tokens, *slots;
    int new_keys; // may be 0
    int number;   // counts the steps from 0, where that is known
    const void *q;
    int64_t q_stride;
    const float *sink_logits;
    void *output;
    DType output_type;
    float *log_sums;
    int32_t *indices;    // may be NULL
    int32_t *slow_lists; // as in Decode
} Step;

// `layer` needs its back end, files, settings, the shape of its cache with a request for each slot, and its place in
// the model. The settings must outlive the plan, which owns nothing.
Status plan_make(const Method *method, const Prompt *layer, Plan *plan, Error *error);

// Lists of chosen keys for each request.
static inline int plan_lists(const Plan *plan) {
    return decode_lists(&plan->layer.cache, plan->needs.rule) / plan->layer.slots;
}

// For a caller without memory of its own. The first makes the index, and the second the budgets and the workspace. Each
// also makes new slots, which are copies of any that the memory had. The caller checks the arena.
void plan_allocate_index(const Plan *plan, Arena *arena, PlanMemory *memory);
void plan_allocate_budgets(const Plan *plan, Arena *arena, PlanMemory *memory);

// The requests as the method sees them.
Prompt plan_prompt(const Plan *plan, const KvCache *cache, const PlanMemory *memory, const Requests *requests);

// The index stage and the plan stage of some requests. What an untuned method keeps on the host goes into the arena.
Status plan_index(const Plan *plan, const KvCache *cache, const PlanMemory *memory, const Requests *requests,
                  Arena *arena, Error *error);
Status plan_allot(const Plan *plan, const KvCache *cache, const PlanMemory *memory, const Requests *requests,
                  Arena *arena, Error *error);

// Adds the keys [first, first + count) to the requests' index, ahead of the steps that would.
Status plan_append(const Plan *plan, const KvCache *cache, const PlanMemory *memory, const Requests *requests,
                   int first, int count, Error *error);

// How many new keys may follow a fit on so many before a refit is due; 0 if the method never needs one.
int plan_refit_interval(const Plan *plan, int fitted);

// Fits the requests' index again in place, on their keys [0, end). Their budgets stay as they are.
Status plan_refit(const Plan *plan, const KvCache *cache, const PlanMemory *memory, const Requests *requests, int end,
                  Error *error);

Status plan_step(const Plan *plan, const KvCache *cache, const PlanMemory *memory, const Step *step, Error *error);

// One request of a step, read back from the back end and clamped as a GPU's kernels do it.
typedef struct {
    int slot, first_token;
    int first, end; // the visible keys; none if the request is skipped
} RequestSpan;

// Fills `spans` [step->requests], in the arena.
Status plan_read_spans(const Plan *plan, const KvCache *cache, const Step *step, Arena *arena, RequestSpan **spans,
                       Error *error);

// Where a step leaves its lists: [requests, lists, list_length], each with -1 after its keys.
static inline int32_t *plan_step_lists(const Plan *plan, const PlanMemory *memory, const Step *step) {
    return step->indices ? step->indices : (int32_t *)(void *)(memory->workspace + plan->lists_at);
}
