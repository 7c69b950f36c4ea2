// A key's rank by a method's own scores is found by bisecting the budget, so it comes from the very kernels that the
// run used and needs nothing of the method.
#include "engine/replay/explain_ranks.h"

#include <math.h>

#include "engine/base/numbers.h"
#include "engine/base/rank.h"
#include "engine/kernels/lists.h"

// The key's rank from 1 among `scores` [first, end) in the back end's memory, and its score over their median.
static Status rank_among(Backend *backend, const float *scores, int first, int end, int key, int *rank, double *ratio,
                         Error *error) {
    SCOPED_ARENA(arena);
    const int count = end - first;
    float *host = ARENA_NEW(&arena, float, count);
    Rank *ranks = ARENA_NEW(&arena, Rank, count);
    TRY(arena_check(&arena, error));
    TRY(backend->download(backend, host, scores + first, count * sizeof(float), error));
    *rank = 1;
    for (int i = 0; i < count; i++) {
        ranks[i] = rank_of(host[i], first + i);
        *rank += ranks[i] > rank_of(host[key - first], key);
    }
    const int half = (count + 1) / 2;
    ranks_keep_best(ranks, count, half);
    *ratio = (double)host[key - first] / rank_score(ranks[half - 1]);
    return STATUS_OK;
}

static Status add_true_rank(const Prepared *prepared, const KeyPlace *place, Values *values, Error *error) {
    SCOPED_ARENA(arena);
    const Replay *replay = prepared->replay;
    Backend *backend = prepared->run->backend;
    const KvCache cache = replay_cohort_cache(replay, replay->cohorts);
    Decode decode = replay_decode(replay, replay->cohorts, place->step);
    decode.rule = prepared->plan.needs.rule;
    float *scores = BACKEND_NEW(backend, &arena, float, (size_t)decode_lists(&cache, decode.rule) * cache.capacity);
    TRY(arena_check(&arena, error));
    TRY(backend->attention->score_keys(backend, &cache, &decode, scores, error));
    int rank = 0;
    TRY(rank_among(backend, scores + (size_t)place->list * cache.capacity, decode.first, decode.end,
                   place->key - cache.first_token, &rank, &(double){0}, error));
    values_set(values, "true_rank", rank);
    return STATUS_OK;
}

// Sets `taken` to whether the method takes the key under these settings and this budget.
static Status try_budget(const Prepared *prepared, const KeyPlace *place, Settings *settings, int budget, bool *taken,
                         Error *error) {
    SCOPED_ARENA(arena);
    const Replay *replay = prepared->replay;
    Prepared trial = *prepared;
    *taken = false;
    TRY(progress_report(prepared->run->backend->progress, STAGE_STEP, 1, error));
    TRY(settings_set_integer(settings, "budget", budget, error));
    TRY(replay_plan(replay, prepared->plan.method, settings, &trial.plan, error));
    const Status status =
        build_budgets(replay, &trial.plan, &replay->cache, &arena, &trial.memory, &(double){0}, error);
    if (status == STATUS_BAD_INPUT && !error->lacks_memory) return STATUS_OK; // too small a budget for the forced keys
    TRY(status);
    const Outcome outcome = outcome_allocate(&trial, &arena);
    TRY(arena_check(&arena, error));
    TRY(take_step(&trial, place->step, &outcome, error));
    for (int i = 0; i < outcome.width; i++)
        *taken |= outcome.indices[(size_t)place->list * outcome.width + i] == place->key;
    return STATUS_OK;
}

static Status add_least_budget(const Prepared *prepared, const KeyPlace *place, Settings *settings, const char *name,
                               Values *values, Error *error) {
    int too_few = 0, enough = prepared->replay->cache.capacity;
    bool taken = false;
    settings_remove(settings, "min-budget");
    TRY(try_budget(prepared, place, settings, enough, &taken, error));
    if (!taken) return STATUS_OK;
    while (enough - too_few > 1) {
        const int middle = too_few + (enough - too_few) / 2;
        TRY(try_budget(prepared, place, settings, middle, &taken, error));
        *(taken ? &enough : &too_few) = middle;
    }
    values_set(values, name, enough);
    return STATUS_OK;
}

static Status add_method_ranks(const Prepared *prepared, const KeyPlace *place, Values *values, Error *error) {
    static const Setting UNAIDED[] = {{"eas", "0%"}, {"sink", "0"}, {"recent", "0"}, {"rerank", "1"}};
    Settings settings = *prepared->run->settings;
    const int total = prepared_prompt(prepared, prepared->replay->cohorts).total;
    values_set(values, "budget", MIN(prepared->memory.slots[0].allotment.asked, total));
    TRY(add_least_budget(prepared, place, &settings, "least_budget", values, error));
    for (int i = 0; i < COUNT_OF(UNAIDED); i++) TRY(settings_set(&settings, UNAIDED[i].name, UNAIDED[i].value, error));
    return add_least_budget(prepared, place, &settings, "method_rank", values, error);
}

// `protect` is the sequence's bitmap in the back end's memory, or NULL.
static Status add_protection(const Prompt *prompt, const uint32_t *protect, int key, Values *values, Error *error) {
    SCOPED_ARENA(arena);
    const size_t words = bitmap_words(prompt->cache.capacity);
    uint32_t *bitmap = ARENA_NEW(&arena, uint32_t, words);
    TRY(arena_check(&arena, error));
    if (protect) TRY(prompt->backend->download(prompt->backend, bitmap, protect, words * sizeof *bitmap, error));
    int count = 0;
    for (size_t i = 0; i < words; i++) count += __builtin_popcount(bitmap[i]);
    values_set(values, "protected", bitmap_has(bitmap, key));
    values_set(values, "protected_keys", count);
    return STATUS_OK;
}

static Status add_safeguard(const Prepared *prepared, const KeyPlace *place, Values *values, Error *error) {
    const Prompt prompt = prepared_prompt(prepared, prepared->replay->cohorts);
    const size_t sequence = (size_t)list_owner(&prompt.cache, prepared->plan.needs.rule, place->list).sequence;
    const int key = place->key - prompt.cache.first_token, first = prompt_first_visible(&prompt, prompt.count);
    const float *errors = NULL;
    const uint32_t *protect = NULL;
    prepared->plan.method->attention.safeguard(&prompt, &errors, &protect);
    int rank = 0;
    double ratio = 0;
    TRY(rank_among(prompt.backend, errors + sequence * prompt.cache.capacity, MIN(first, key),
                   MAX(prompt.count, key + 1), key, &rank, &ratio, error));
    if (isfinite(ratio)) values_set(values, "error_ratio", sqrt(ratio)); // the errors are squared
    if (key < prompt.count) values_set(values, "error_rank", rank);
    return add_protection(&prompt, protect ? protect + sequence * bitmap_words(prompt.cache.capacity) : NULL, key,
                          values, error);
}

Status explain_ranks(const Prepared *prepared, const KeyPlace *place, Values *values, Error *error) {
    TRY(add_true_rank(prepared, place, values, error));
    if (prepared->memory.slots[0].allotment.asked > 0) TRY(add_method_ranks(prepared, place, values, error));
    return prepared->plan.method->attention.safeguard ? add_safeguard(prepared, place, values, error) : STATUS_OK;
}
