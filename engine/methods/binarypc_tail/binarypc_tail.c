// BinaryPC with a tail estimate. It attends exactly to a budget of keys, and estimates the rest of the softmax from the
// other keys' codes. engine/kernels/tail.h describes the step, and fit.c the fit.
//
// RoPE turns new keys and queries away from a fit, and a stale estimate can be worse than none. So the keys since the
// fit are forced while they fit into an eighth of the budget, and the index is fitted again at intervals, on the
// queries of the latest steps.
#include <string.h>

#include "engine/methods/binarypc/coder.h"
#include "engine/methods/binarypc_tail/fit.h"
#include "engine/methods/registry.h"

enum {
    QUERY_RING = 64, // the last queries of each head, which a fit learns from
    RECENT_KEYS = 16,
    FORCED_DIVISOR = 8,    // the last keys are forced up to this part of the budget
    FITTED_SEQUENCES = 32, // at a time, which bounds the memory that their samples take

    // --refit auto waits for a 128th of the fitted keys, within these bounds.
    REFIT_DIVISOR = 128,
    LEAST_REFIT_KEYS = 128,
    MOST_REFIT_KEYS = 1024,
};

static const Param PARAMS[] = {
    {"bits", PARAM_COUNT, STAGE_INDEX, "64", 1 + ERROR_BITS, MOST_BITS, NULL, "8|16|24|32|48|64|96|128|192|256", "bits",
     "hash length: bits in each key's code"},
    {"fit-sample", PARAM_COUNT, STAGE_INDEX, "auto", 1, 1 << 20, "auto", "auto|512|1024|2048|4096|8192|16384", "keys",
     "fit on a sample of about so many keys; auto is 32 times the dimension or the bits"},
    {"estimate", PARAM_CHOICE, STAGE_INDEX, "full", .words = "full|uncorrected|none",
     .help = "for ablations: the whole tail estimate, one that ignores the codes' errors, or no tail"},
    {"refit", PARAM_COUNT, STAGE_STEP, "auto", 1, MOST_KEYS, "auto|never", "auto|32|64|128|256|512|1024|4096|never",
     "keys", "fit again after so many new keys; auto takes 128 to 1,024, by the length"},
    {0},
};

static TailIndex locate_in(const Prompt *prompt, SlotArrays *arrays) {
    const KvCache *cache = &prompt->cache;
    const Basis shape = {
        .sequences = cache->sequences,
        .bits = settings_int(prompt->settings, "bits", 0),
        .dim = cache->dim,
        .refined = true,
    };
    const size_t heads = (size_t)cache->kv_heads, dim = (size_t)cache->dim;
    TailIndex index = {.value_dim = cache->value_dim, .query_ring = QUERY_RING};
    index.binary = index_locate(prompt->backend, &shape, cache->kv_heads, cache->capacity, arrays);
    index.binary.sweeps = 1;
    index.binary.error_steps = slot_array(arrays, heads * sizeof(float));
    index.error_factor = slot_array(arrays, heads * dim * dim * sizeof(uint16_t));
    index.value_rows = slot_array(arrays, heads * (shape.bits + 1) * cache->value_dim * sizeof(uint16_t));
    index.fitted = slot_array(arrays, heads * sizeof(int32_t));
    index.queries = slot_array(arrays, heads * cache->group * QUERY_RING * dim * sizeof(float));
    return index;
}

// The plan's memory holds only most_recent.
static TailIndex locate(const Prompt *prompt) {
    SlotArrays arrays = prompt_arrays(prompt, prompt->index_memory), plan = prompt_arrays(prompt, prompt->plan_memory);
    TailIndex index = locate_in(prompt, &arrays);
    index.most_recent = slot_array(&plan, prompt->cache.kv_heads * sizeof(int32_t));
    return index;
}

static Status describe(const Prompt *largest, Needs *needs, Error *error) {
    (void)error;
    const KvCache *cache = &largest->cache;
    SlotArrays arrays = prompt_arrays(largest, NULL);
    const double bits = locate_in(largest, &arrays).binary.bits, dim = cache->dim;
    const double scan_bytes = (bits + 1) * dim * sizeof(float); // the scan basis and the center
    const double tail_bytes = (dim * dim + (bits + 1) * cache->value_dim) * sizeof(uint16_t);
    needs->queries = QUERY_RING;
    needs->has_slow_path = largest->backend->memory != &host_allocator;
    needs->index_bytes = arrays.used;
    needs->plan_bytes = cache->sequences * sizeof(int32_t);
    needs->bytes_per_key = cache->kv_heads * ceil(bits / 8);
    needs->bytes = cache->kv_heads * (scan_bytes + tail_bytes);
    return STATUS_OK;
}

// Gives every sequence the same number.
static Status fill_numbers(const Prompt *prompt, int32_t *to, int32_t number, Error *error) {
    SCOPED_ARENA(arena);
    int32_t *numbers = ARENA_NEW(&arena, int32_t, prompt->cache.sequences);
    TRY(arena_check(&arena, error));
    for (int i = 0; i < prompt->cache.sequences; i++) numbers[i] = number;
    return prompt->backend->upload(prompt->backend, to, numbers, prompt->cache.sequences * sizeof *numbers, error);
}

// Stores the earlier queries as the steps up to `end` would have, and zeros in the rest of the ring.
static Status store_queries(const Prompt *prompt, int end, Error *error) {
    SCOPED_ARENA(arena);
    const size_t heads = (size_t)prompt->cache.sequences * prompt->cache.group, dim = (size_t)prompt->cache.dim;
    const size_t floats = heads * QUERY_RING * dim;
    float *ring = ARENA_NEW(&arena, float, floats);
    TRY(arena_check(&arena, error));
    for (size_t head = 0; head < heads; head++)
        for (int age = 1; age <= MIN(MIN(prompt->earlier, QUERY_RING), end); age++)
            memcpy(ring + (head * QUERY_RING + (end - age) % QUERY_RING) * dim,
                   prompt->earlier_q + ((head + 1) * prompt->earlier - age) * dim, dim * sizeof *ring);
    return prompt->backend->upload(prompt->backend, locate(prompt).queries, ring, floats * sizeof *ring, error);
}

static Status append(const Prompt *prompt, void *state, int first, int count, Error *error) {
    (void)state;
    SCOPED_ARENA(arena);
    const BinaryIndex index = locate(prompt).binary;
    KeyRange keys;
    TRY(prompt_keys(prompt, first, count, &arena, &keys, error));
    return prompt->backend->attention->binary_encode(prompt->backend, &keys, &index, false, index.sweeps, error);
}

// The first visible key is forced, and as an attention sink it is unlike all others, so the fit leaves it out. Keys
// that have left a window are not read at all, since a serving engine frees them.
static Status fit_requests(const Prompt *prompt, int end, Error *error) {
    const TailIndex index = locate(prompt);
    const int first = prompt_first_visible(prompt, end - 1);
    TRY(fill_numbers(prompt, index.fitted, end, error));
    TRY(fill_numbers(prompt, (void *)index.binary.taints, 0, error));
    TRY(tail_fit(prompt, &index, MIN(first + 1, end - 1), end, error));
    return append(prompt, NULL, first, end - first, error);
}

static Status fit_keys(const Prompt *prompt, int end, Error *error) {
    const int requests = cache_requests(&prompt->cache), most = CEIL_DIV(FITTED_SEQUENCES, prompt->cache.kv_heads);
    for (int first = 0; first < requests; first += most) {
        Prompt some = *prompt;
        some.cache = cache_slice(&prompt->cache, first, MIN(most, requests - first), prompt->cache.first_token);
        some.slot += first;
        TRY(fit_requests(&some, end, error));
    }
    return STATUS_OK;
}

static Status build_index(const Prompt *prompt, Arena *arena, void **state, Error *error) {
    (void)arena, (void)state;
    TRY(store_queries(prompt, prompt->count, error));
    return fit_keys(prompt, prompt->count, error);
}

static Status refit(const Prompt *prompt, int end, Error *error) {
    if (prompt->earlier > 0) TRY(store_queries(prompt, end, error));
    return fit_keys(prompt, end, error);
}

// A fit on few keys is a poor one, so under --refit auto it is also redone once their number has doubled.
static int refit_interval(const Prompt *prompt, int fitted) {
    if (settings_is(prompt->settings, "refit", "never")) return 0;
    if (!settings_is(prompt->settings, "refit", "auto")) return settings_int(prompt->settings, "refit", 0);
    const int by_length = MIN(MAX(fitted / REFIT_DIVISOR, LEAST_REFIT_KEYS), MOST_REFIT_KEYS);
    return MIN(by_length, MAX(fitted, RECENT_KEYS));
}

static Status make_plan(const Prompt *prompt, const void *state, const Needs *needs, Arena *arena, Allotment *allotment,
                        Error *error) {
    (void)state, (void)needs, (void)arena;
    Budget *budget = &allotment->budget;
    budget->sink = budget->keys > 1;
    const int most_recent = budget->keys / FORCED_DIVISOR;
    budget->recent = MIN(RECENT_KEYS, most_recent);
    return fill_numbers(prompt, locate(prompt).most_recent, most_recent, error);
}

static Status step(const Prompt *prompt, const void *state, const Allotment *allotment, const Decode *given, int number,
                   Error *error) {
    (void)state, (void)allotment, (void)number;
    Backend *backend = prompt->backend;
    const TailIndex index = locate(prompt);
    Decode decode = *given;
    decode.taints = index.binary.taints;
    TRY(backend->attention->tail_step(backend, &prompt->cache, &index, &decode, error));
    if (!settings_is(prompt->settings, "estimate", "none")) return STATUS_OK;
    return backend->attention->attend_listed(backend, &prompt->cache, &decode, NULL, error);
}

static Status diagnose(const Prompt *prompt, const void *state, int end, Result *result, Error *error) {
    (void)state, (void)end, (void)error;
    SlotArrays arrays = {.slots = cache_requests(&prompt->cache)};
    locate_in(prompt, &arrays);
    values_set(&result->metrics, "index_bytes", (double)arrays.used);
    return STATUS_OK;
}

const Method BINARYPC_TAIL_METHOD = {
    .name = "binarypc-tail",
    .kind = KIND_ATTENTION,
    .revision = 1,
    .params = {BUDGET_PARAMS, PARAMS, SEED_PARAMS},
    .attention = {.describe = describe,
                  .index = build_index,
                  .append = append,
                  .refit = refit,
                  .refit_interval = refit_interval,
                  .plan = make_plan,
                  .step = step,
                  .diagnose = diagnose,
                  .estimates_tail = true},
};
