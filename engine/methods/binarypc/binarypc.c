// BinaryPC gives each key a short binary code, and scans the codes to find the keys to attend to. A key k is close to h
// P, where the code h holds only +1 and -1 and P is a basis, so q.k is close to (P q).h. A safeguard spends a share of
// the budget on the prompt's keys whose codes fit them worst.
#include <math.h>

#include "engine/base/bitmap.h"
#include "engine/base/numbers.h"
#include "engine/methods/binarypc/basis_file.h"
#include "engine/methods/binarypc/fit.h"
#include "engine/methods/binarypc/residual.h"
#include "engine/methods/registry.h"

enum { DRIFT_POINTS = 8, MOST_QUERIES = 1024 };

static const Param PARAMS[] = {
    {"bits", PARAM_COUNT, STAGE_INDEX, "64", 1, MOST_BITS, NULL, "8|16|24|32|48|64|96|128|192|256", "bits",
     "hash length: bits in each key's code"},
    {"fit", PARAM_CHOICE, STAGE_INDEX, "greedy", .words = "greedy|refined",
     .help = "the paper's fit, or a slower one that aims at the error of the scores"},
    {"basis", PARAM_PATH, STAGE_INDEX, "online", .words = "online", .tensors = "basis|center|whitening",
     .help = "fit on the prompt, or use a file from 'keysieve calibrate'"},
    {"fit-keys", PARAM_AMOUNT, STAGE_INDEX, "100%", 1, MOST_KEYS, NULL, "1%|2%|5%|10%|25%|50%|100%", NULL,
     "fit online on this much of the prompt and append the rest, to see drift"},
    {"eas", PARAM_SHARE, STAGE_PLAN, "10%", 0, 1, NULL, "0%|2%|5%|10%|15%|25%|50%", NULL,
     "share of the budget that protects the keys with the worst codes"},
    {"rerank", PARAM_COUNT, STAGE_PLAN, "1", 1, 1024, NULL, "1|2|3|4|8|16", NULL,
     "take this many budgets of keys by code, and keep the best by exact score"},
    {"scan", PARAM_CHOICE, STAGE_STEP, "fast", .words = "fast|popcount",
     .help = "the scan kernel; popcount is the paper's, and both choose the same keys"},
    {0},
};

static BinaryIndex locate_in(const Prompt *prompt, SlotArrays *arrays) {
    const KvCache *cache = &prompt->cache;
    const Basis shape = {
        .sequences = cache->sequences,
        .bits = settings_int(prompt->settings, "bits", 0),
        .dim = cache->dim,
        .refined = settings_is(prompt->settings, "fit", "refined"),
    };
    return index_locate(prompt->backend, &shape, cache->kv_heads, cache->capacity, arrays);
}

static BinaryIndex locate(const Prompt *prompt) {
    SlotArrays arrays = prompt_arrays(prompt, prompt->index_memory);
    return locate_in(prompt, &arrays);
}

// The keys of a budget that the safeguard may take.
static int protected_share(const Prompt *prompt, int budget) {
    return (int)param_amount_down(settings_get(prompt->settings, "eas"), budget);
}

// How many candidates --rerank takes for a budget.
static int widen_budget(const Prompt *prompt, int budget) {
    const int64_t wanted = (int64_t)budget * settings_int(prompt->settings, "rerank", 1);
    return (int)MIN(wanted, prompt->cache.capacity);
}

// What the plan's memory holds. An array that no budget of the layer needs is NULL.
typedef struct {
    bool protects, reranks;
    uint32_t *protect;
    Budget *wide_budgets; // of the candidates
    size_t bytes;
} PlanArrays;

static PlanArrays locate_plan(const Prompt *prompt) {
    SlotArrays arrays = prompt_arrays(prompt, prompt->plan_memory);
    const KvCache *cache = &prompt->cache;
    const int longest = method_list_length(prompt);
    const int forced = settings_int(prompt->settings, "sink", 0) + settings_int(prompt->settings, "recent", 0);
    PlanArrays plan = {
        .protects = protected_share(prompt, longest) > 0 && (forced < longest || longest == cache->capacity),
        .reranks = settings_int(prompt->settings, "rerank", 1) > 1,
    };
    if (plan.protects)
        plan.protect = slot_array(&arrays, sizeof(uint32_t) * cache->kv_heads * bitmap_words(cache->capacity));
    if (plan.reranks) plan.wide_budgets = slot_array(&arrays, sizeof(Budget));
    plan.bytes = arrays.used;
    return plan;
}

// The step's memory holds the candidates of --rerank.
static Status describe(const Prompt *largest, Needs *needs, Error *error) {
    (void)error;
    const KvCache *cache = &largest->cache;
    SlotArrays arrays = prompt_arrays(largest, NULL);
    const int bits = locate_in(largest, &arrays).bits, code_bytes = CEIL_DIV(bits, 8);
    const PlanArrays plan = locate_plan(largest);
    const bool learns =
        settings_is(largest->settings, "fit", "refined") && settings_is(largest->settings, "basis", "online");
    needs->queries = learns ? MOST_QUERIES : 0;
    needs->has_slow_path = largest->backend->memory != &host_allocator;
    needs->index_bytes = arrays.used;
    needs->plan_bytes = plan.bytes;
    needs->bytes_per_key = cache->kv_heads * (code_bytes + (plan.protects ? 1.0 / 8 : 0));
    needs->bytes = (double)cache->kv_heads * bits * cache->dim * sizeof(float);
    if (!plan.reranks) return STATUS_OK;
    needs->rerank = settings_int(largest->settings, "rerank", 1);
    needs->step_bytes = sizeof(int32_t) * decode_lists(cache, needs->rule) * widen_budget(largest, needs->list_length);
    return STATUS_OK;
}

static int count_appended(const Prompt *prompt) {
    if (!settings_is(prompt->settings, "basis", "online")) return 0;
    const int64_t fitted = param_amount_up(settings_get(prompt->settings, "fit-keys"), prompt->count);
    return (int)MAX(prompt->count - fitted, 0);
}

static Status append(const Prompt *prompt, void *state, int first, int count, Error *error) {
    (void)state;
    if (count == 0) return STATUS_OK;
    SCOPED_ARENA(arena);
    const BinaryIndex index = locate(prompt);
    KeyRange keys;
    TRY(prompt_keys(prompt, first, count, &arena, &keys, error));
    return prompt->backend->attention->binary_encode(prompt->backend, &keys, &index, false, index.sweeps, error);
}

static Status fit_online(const Prompt *prompt, Coder *coder, Arena *arena, Error *error) {
    const FitOptions options = {
        .seed = settings_int(prompt->settings, "fit-seed", 0),
        .kv_heads = prompt->cache.kv_heads,
        .query_count = prompt->cache.group * prompt->earlier,
        .queries = prompt->earlier_q,
    };
    KeyRange keys;
    TRY(prompt_keys(prompt, 0, prompt->count - count_appended(prompt), arena, &keys, error));
    TRY(coder_fit(coder, &keys, &options, error));
    return append(prompt, NULL, keys.count, prompt->count - keys.count, error);
}

static Status build_index(const Prompt *prompt, Arena *arena, void **state, Error *error) {
    const BinaryIndex index = locate(prompt);
    Coder coder;
    TRY(coder_start(prompt->backend, &index, arena, &coder, error));
    if (settings_is(prompt->settings, "basis", "online")) return fit_online(prompt, &coder, arena, error);
    TRY(basis_file_read(prompt->files, settings_get(prompt->settings, "basis"), prompt->layer, prompt->cache.kv_heads,
                        &coder.basis, error));
    TRY(coder_adopt(&coder, error));
    return append(prompt, *state, 0, prompt->count, error);
}

// The safeguard: writes a bitmap of each sequence's `count` visible prompt keys of largest error.
static Status protect_worst(const Prompt *prompt, int count, Arena *arena, uint32_t *protect, Error *error) {
    Backend *backend = prompt->backend;
    const size_t sequences = (size_t)prompt->cache.sequences, words = bitmap_words(prompt->cache.capacity);
    const Decode worst = {
        .first = prompt_first_visible(prompt, prompt->count),
        .end = prompt->count,
        .budget = count,
        .indices = BACKEND_NEW(backend, arena, int32_t, sequences * count),
    };
    int32_t *keys = ARENA_NEW(arena, int32_t, sequences * count);
    uint32_t *bitmap = ARENA_NEW(arena, uint32_t, sequences * words);
    TRY(arena_check(arena, error));
    if (count > 0) TRY(backend->attention->select_top(backend, &prompt->cache, &worst, locate(prompt).errors, error));
    TRY(backend->download(backend, keys, worst.indices, sequences * count * sizeof *keys, error));
    for (size_t i = 0; i < sequences * count; i++) bitmap_add(bitmap + i / count * words, keys[i]);
    return backend->upload(backend, protect, bitmap, sequences * words * sizeof *bitmap, error);
}

static Status make_plan(const Prompt *prompt, const void *state, const Needs *needs, Arena *arena, Allotment *allotment,
                        Error *error) {
    (void)state, (void)needs;
    const PlanArrays plan = locate_plan(prompt);
    Budget budget = allotment->budget;
    const int visible = prompt->count - prompt_first_visible(prompt, prompt->count);
    const int share = protected_share(prompt, budget.keys), unforced = budget.keys - budget.sink - budget.recent;
    if (plan.protects) TRY(protect_worst(prompt, MIN(MIN(share, visible), unforced), arena, plan.protect, error));
    budget.keys = widen_budget(prompt, budget.keys);
    for (int i = 0; plan.reranks && i < cache_requests(&prompt->cache); i++)
        TRY(prompt->backend->upload(prompt->backend, plan.wide_budgets + i, &budget, sizeof budget, error));
    return STATUS_OK;
}

static Status step(const Prompt *prompt, const void *state, const Allotment *allotment, const Decode *given, int number,
                   Error *error) {
    (void)state, (void)allotment, (void)number;
    Backend *backend = prompt->backend;
    const AttentionKernels *kernels = backend->attention;
    const BinaryIndex index = locate(prompt);
    const PlanArrays plan = locate_plan(prompt);
    const ScanKernel scan = settings_is(prompt->settings, "scan", "popcount") ? SCAN_POPCOUNT : SCAN_FAST;
    Decode decode = *given;
    decode.protect = plan.protect;
    decode.taints = index.taints;
    if (!plan.reranks) return kernels->binary_step(backend, &prompt->cache, &index, &decode, scan, error);

    Decode wide = decode;
    wide.budget = widen_budget(prompt, decode.budget);
    wide.ragged.budgets = plan.wide_budgets;
    wide.indices = (void *)prompt->step_memory;
    wide.output = NULL;
    TRY(kernels->binary_step(backend, &prompt->cache, &index, &wide, scan, error));
    return kernels->rerank(backend, &prompt->cache, &decode, wide.indices, wide.budget, error);
}

// Adds the residual of some keys as a metric, and by bit as a series of the same name.
static Status add_residual(const Coder *coder, KeyRange keys, const char *name, Result *result, Error *error) {
    const int bits = coder->basis.bits;
    double curve[MOST_BITS + 1];
    TRY(coder_residuals(coder, &keys, curve, error));
    if (!isfinite(curve[bits])) return STATUS_OK;
    Series *series = NULL;
    TRY(result_add_series(result, name, bits + 1, false, &series, error));
    for (int bit = 0; bit <= bits; bit++) {
        series->x[bit] = bit;
        series->y[bit] = curve[bit];
    }
    values_set(&result->metrics, name, curve[bits]);
    return STATUS_OK;
}

static Status add_drift(const Coder *coder, const KeyRange *appended, Result *result, Error *error) {
    const int stride = CEIL_DIV(appended->count, DRIFT_POINTS);
    Series *series = NULL;
    TRY(result_add_series(result, "drift_residual", DRIFT_POINTS, false, &series, error));
    series->count = 0;
    for (int start = 0; start < appended->count; start += stride) {
        const KeyRange slice = slice_keys(appended, start, stride);
        double curve[MOST_BITS + 1];
        TRY(coder_residuals(coder, &slice, curve, error));
        series->x[series->count] = start + slice.count;
        series->y[series->count] = curve[coder->basis.bits];
        series->count += isfinite(curve[coder->basis.bits]) != 0;
    }
    return STATUS_OK;
}

static Status diagnose(const Prompt *prompt, const void *state, int end, Result *result, Error *error) {
    (void)state;
    SCOPED_ARENA(arena);
    const BinaryIndex index = locate(prompt);
    const size_t floats = (size_t)index.capacity + (size_t)index.bits * (index.dim + index.bits) +
                          (index.whitening ? (size_t)(index.bits + index.dim + 1) * index.dim : 0);
    const size_t codes = prompt->backend->attention->code_bytes(index.sequences, index.capacity, index.bits);
    values_set(&result->metrics, "index_bytes", (double)(codes + index.sequences * floats * sizeof(float)));

    Coder coder;
    KeyRange keys;
    TRY(coder_resume(prompt->backend, &index, &arena, &coder, error));
    TRY(prompt_keys(prompt, 0, end, &arena, &keys, error));
    const KeyRange appended = slice_keys(&keys, prompt->count - count_appended(prompt), end);
    TRY(add_residual(&coder, slice_keys(&keys, 0, prompt->count), "residual", result, error));
    TRY(add_residual(&coder, appended, "residual_appended", result, error));
    return add_drift(&coder, &appended, result, error);
}

static Status save(const Prompt *prompt, Arena *arena, IndexPart parts[MOST_INDEX_PARTS], Error *error) {
    const BinaryIndex index = locate(prompt);
    const int bytes = CEIL_DIV(index.bits, 8);
    uint8_t *codes = ARENA_NEW(arena, uint8_t, (size_t)index.sequences * index.capacity * bytes);
    Coder coder;
    TRY(coder_resume(prompt->backend, &index, arena, &coder, error));
    parts[0] = (IndexPart){.name = "basis", .rows = index.bits, .columns = index.dim, .data = coder.basis.rows};
    parts[1] = (IndexPart){
        .name = "codes", .is_bytes = true, .is_by_key = true, .rows = index.capacity, .columns = bytes, .data = codes};
    if (index.center)
        parts[2] = (IndexPart){.name = "center", .rows = 1, .columns = index.dim, .data = coder.basis.center};
    return prompt->backend->attention->read_codes(prompt->backend, &index, codes, error);
}

static void show_safeguard(const Prompt *prompt, const float **errors, const uint32_t **protect) {
    *errors = locate(prompt).errors;
    *protect = locate_plan(prompt).protect;
}

const Method BINARYPC_METHOD = {
    .name = "binarypc",
    .kind = KIND_ATTENTION,
    .revision = 1,
    .params = {BUDGET_PARAMS, PARAMS, GROUP_PARAMS, FORCED_PARAMS, SEED_PARAMS},
    .departure = "the paper keeps the first two layers dense and attends to at least 128 keys, which here takes "
                 "--dense-layers 2 --min-budget 128",
    .attention = {.describe = describe,
                  .index = build_index,
                  .append = append,
                  .plan = make_plan,
                  .step = step,
                  .diagnose = diagnose,
                  .save = save,
                  .safeguard = show_safeguard,
                  .appended = count_appended},
};
