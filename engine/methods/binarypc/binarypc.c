// BinaryPC: k is close to h P with h all +1 or -1, so a scan of (P q).h over short codes finds the keys to attend to.
// A share of the budget protects the prompt's keys whose codes are worst.
#include <math.h>

#include "engine/base/bitmap.h"
#include "engine/base/numbers.h"
#include "engine/methods/binarypc/basis_file.h"
#include "engine/methods/registry.h"

enum { DRIFT_POINTS = 8 };

static const Param PARAMS[] = {
    {"bits", PARAM_COUNT, STAGE_INDEX, "64", 1, MOST_BITS, NULL, "8|16|24|32|48|64|96|128|192|256", "bits",
     "hash length: bits in each key's code"},
    {"fit", PARAM_CHOICE, STAGE_INDEX, "greedy", .words = "greedy|refined",
     .help = "the paper's fit, or a slower one that aims at the error of the scores"},
    {"basis", PARAM_PATH, STAGE_INDEX, "online", .words = "online",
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

typedef struct {
    Coder coder;
    int first_appended; // keys from here on count as drift
} Index;

static Status append(const Prompt *prompt, void *index, int first, int count, Error *error) {
    const KeyRange keys = cache_keys(&prompt->cache, first, count);
    return count > 0 ? coder_encode(&((Index *)index)->coder, &keys, error) : STATUS_OK;
}

static Status fit_online(const Prompt *prompt, Index *index, Error *error) {
    const int64_t wanted = param_amount_up(settings_get(prompt->settings, "fit-keys"), prompt->count);
    const KeyRange keys = cache_keys(&prompt->cache, 0, (int)MIN(wanted, prompt->count));
    const FitOptions options = {
        .seed = settings_int(prompt->settings, "fit-seed", 0),
        .kv_heads = prompt->kv_heads,
        .query_count = prompt->cache.group * prompt->earlier,
        .queries = prompt->earlier_q,
    };
    index->first_appended = keys.count;
    TRY(coder_fit(&index->coder, &keys, &options, error));
    return append(prompt, index, keys.count, prompt->count - keys.count, error);
}

static Status build_index(const Prompt *prompt, Arena *arena, void **built, Error *error) {
    Index *index = *built = ARENA_NEW(arena, Index, 1);
    TRY(arena_check(arena, error));
    const Basis shape = {
        .sequences = prompt->cache.sequences,
        .bits = settings_int(prompt->settings, "bits", 0),
        .dim = prompt->cache.dim,
        .refined = settings_is(prompt->settings, "fit", "refined"),
    };
    TRY(coder_create(prompt->backend, &shape, prompt->cache.capacity, arena, &index->coder, error));
    if (settings_is(prompt->settings, "basis", "online")) return fit_online(prompt, index, error);
    index->first_appended = prompt->count;
    TRY(basis_file_read(prompt->files, settings_get(prompt->settings, "basis"), prompt->layer, prompt->kv_heads,
                        &index->coder.basis, error));
    TRY(coder_adopt(&index->coder, error));
    return append(prompt, index, 0, prompt->count, error);
}

// The safeguard: a bitmap of each sequence's `count` visible prompt keys of largest error.
static Status protect_worst(const Prompt *prompt, const Coder *coder, int count, Arena *arena, Decode *decode,
                            Error *error) {
    SCOPED_ARENA(scratch);
    Backend *backend = prompt->backend;
    const size_t sequences = (size_t)prompt->cache.sequences, words = bitmap_words(prompt->cache.capacity);
    const Decode worst = {
        .first = prompt_first_visible(prompt, prompt->count),
        .end = prompt->count,
        .budget = count,
        .indices = BACKEND_NEW(backend, &scratch, int32_t, sequences * count),
    };
    int32_t *keys = ARENA_NEW(&scratch, int32_t, sequences * count);
    uint32_t *bitmap = ARENA_NEW(&scratch, uint32_t, sequences * words);
    uint32_t *protect = BACKEND_NEW(backend, arena, uint32_t, sequences * words);
    TRY(arena_check(&scratch, error));
    TRY(arena_check(arena, error));
    TRY(backend->attention->select_top(backend, &prompt->cache, &worst, coder->fitted.errors, error));
    TRY(backend->download(backend, keys, worst.indices, sequences * count * sizeof *keys, error));
    for (size_t i = 0; i < sequences * count; i++) bitmap_add(bitmap + i / count * words, keys[i]);
    decode->protect = protect;
    return backend->upload(backend, protect, bitmap, sequences * words * sizeof *bitmap, error);
}

static Status make_plan(const Prompt *prompt, const void *index, Arena *arena, Plan *plan, Error *error) {
    const Coder *coder = &((const Index *)index)->coder;
    const KvCache *cache = &prompt->cache;
    Decode *decode = &plan->decode;
    const int visible = prompt->count - prompt_first_visible(prompt, prompt->count);
    const int share = (int)param_amount_down(settings_get(prompt->settings, "eas"), decode->budget);
    const int protected = MIN(MIN(share, visible), decode->budget - decode->sink - decode->recent);
    if (protected > 0) TRY(protect_worst(prompt, coder, protected, arena, decode, error));
    const int code_bytes = CEIL_DIV(coder->basis.bits, 8);
    plan->bytes_per_key = cache->sequences * (code_bytes + (protected > 0 ? 1.0 / 8 : 0));
    plan->bytes = (double)cache->sequences * coder->basis.bits * cache->dim * sizeof(float);
    plan->appended = prompt->count - ((const Index *)index)->first_appended;

    const size_t lists = (size_t)decode_lists(cache, decode->rule);
    // Only a device's step has a slow path.
    if (prompt->backend->memory != &host_allocator)
        decode->slow_lists = BACKEND_NEW(prompt->backend, arena, int32_t, lists);
    const int64_t wanted = (int64_t)decode->budget * settings_int(prompt->settings, "rerank", 1);
    const int count = (int)MIN(wanted, cache->capacity);
    if (count == decode->budget) return arena_check(arena, error);
    plan->reranked = count;
    plan->state = BACKEND_NEW(prompt->backend, arena, int32_t, lists * count); // the candidates
    return arena_check(arena, error);
}

static Status step(const Prompt *prompt, const void *index, const Plan *plan, const Decode *decode, int number,
                   Error *error) {
    (void)number;
    Backend *backend = prompt->backend;
    const AttentionKernels *kernels = backend->attention;
    const BinaryIndex *codes = &((const Index *)index)->coder.scored;
    const ScanKernel scan = settings_is(prompt->settings, "scan", "popcount") ? SCAN_POPCOUNT : SCAN_FAST;
    int32_t *candidates = plan->state;
    if (!candidates) return kernels->binary_step(backend, &prompt->cache, codes, decode, scan, error);
    Decode wide = *decode;
    wide.budget = plan->reranked, wide.indices = candidates, wide.output = wide.log_sums = NULL;
    TRY(kernels->binary_step(backend, &prompt->cache, codes, &wide, scan, error));
    TRY(kernels->rerank(backend, &prompt->cache, decode, candidates, plan->reranked, error));
    return kernels->attend_listed(backend, &prompt->cache, decode, NULL, error);
}

// Adds the residual of some keys as a metric, and by bit as a series of the same name.
static Status add_residual(const Coder *coder, KeyRange keys, const char *name, Result *result, Error *error) {
    const int bits = coder->basis.bits;
    double curve[MOST_BITS + 1];
    TRY(coder_residuals(coder, &keys, curve, error));
    if (!isfinite(curve[bits])) return STATUS_OK;
    Series *series = NULL;
    TRY(result_add_series(result, name, bits + 1, false, &series, error));
    for (int bit = 0; bit <= bits; bit++) series->x[bit] = bit, series->y[bit] = curve[bit];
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

static Status diagnose(const Prompt *prompt, const void *built, int end, Result *result, Error *error) {
    const Index *index = built;
    const Basis *basis = &index->coder.basis;
    const KvCache *cache = &prompt->cache;
    const size_t floats = (size_t)cache->capacity + (size_t)basis->bits * (basis->dim + basis->bits) +
                          (basis->refined ? (size_t)(basis->bits + basis->dim + 1) * basis->dim : 0);
    const size_t codes = prompt->backend->attention->code_bytes(cache->sequences, cache->capacity, basis->bits);
    values_set(&result->metrics, "index_bytes", (double)(codes + cache->sequences * floats * sizeof(float)));
    TRY(add_residual(&index->coder, cache_keys(cache, 0, prompt->count), "residual", result, error));
    const KeyRange appended = cache_keys(cache, index->first_appended, end - index->first_appended);
    TRY(add_residual(&index->coder, appended, "residual_appended", result, error));
    return add_drift(&index->coder, &appended, result, error);
}

static Status save(const Prompt *prompt, const void *index, Arena *arena, IndexPart parts[MOST_INDEX_PARTS],
                   Error *error) {
    const Coder *coder = &((const Index *)index)->coder;
    const Basis *basis = &coder->basis;
    const int keys = prompt->cache.capacity, bytes = CEIL_DIV(basis->bits, 8);
    uint8_t *codes = ARENA_NEW(arena, uint8_t, (size_t)basis->sequences * keys * bytes);
    TRY(arena_check(arena, error));
    parts[0] = (IndexPart){"basis", false, basis->bits, basis->dim, basis->rows};
    parts[1] = (IndexPart){"codes", true, keys, bytes, codes};
    if (basis->refined) parts[2] = (IndexPart){"center", false, 1, basis->dim, basis->center};
    return prompt->backend->attention->read_codes(prompt->backend, &coder->scored, codes, error);
}

static const float *errors(const void *index) {
    return ((const Index *)index)->coder.fitted.errors;
}

const Method BINARYPC_METHOD = {
    .name = "binarypc",
    .kind = KIND_ATTENTION,
    .revision = 1,
    .params = {BUDGET_PARAMS, PARAMS, GROUP_PARAMS, FORCED_PARAMS, SEED_PARAMS},
    .attention = {.index = build_index,
                  .append = append,
                  .plan = make_plan,
                  .step = step,
                  .diagnose = diagnose,
                  .save = save,
                  .errors = errors},
};
