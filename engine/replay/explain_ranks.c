// A key's rank by a method's own scores is found by bisecting the budget, so it comes from the very kernels that the
// run used and needs nothing of the method.
#include <math.h>

#include "engine/base/numbers.h"
#include "engine/base/rank.h"
#include "engine/kernels/lists.h"
#include "engine/replay/explain.h"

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
    Backend *backend = prepared->prompt.backend;
    const KvCache *cache = &prepared->prompt.cache;
    const Query query = replay_query(prepared->replay, place->step);
    const Decode decode = {.q = query.q, .first = query.first, .end = query.end, .rule = prepared->plan->decode.rule};
    float *scores = BACKEND_NEW(backend, &arena, float, (size_t)decode_lists(cache, decode.rule) * cache->capacity);
    TRY(arena_check(&arena, error));
    TRY(backend->attention->score_keys(backend, cache, &decode, scores, error));
    int rank = 0;
    TRY(rank_among(backend, scores + (size_t)place->list * cache->capacity, query.first, query.end, place->key, &rank,
                   &(double){0}, error));
    values_set(values, "true_rank", rank);
    return STATUS_OK;
}

// Sets `taken` to whether the method takes the key under these settings and this budget.
static Status try_budget(const Prepared *prepared, const KeyPlace *place, Settings *settings, int budget, bool *taken,
                         Error *error) {
    SCOPED_ARENA(arena);
    Prepared trial = *prepared;
    Plan plan;
    trial.prompt.settings = settings;
    trial.plan = &plan;
    *taken = false;
    TRY(progress_report(trial.prompt.backend->progress, STAGE_STEP, 1, error));
    TRY(settings_set_integer(settings, "budget", budget, error));
    const Status status = method_plan(trial.method, &trial.prompt, trial.built->index, &arena, &plan, error);
    if (status == STATUS_BAD_INPUT && !arena.refused_by) return STATUS_OK; // too small a budget for the forced keys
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
    int too_few = 0, enough = prepared->prompt.cache.capacity;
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
    Settings settings = *prepared->prompt.settings;
    values_set(values, "budget", MIN(prepared->plan->budget, prepared->prompt.total));
    TRY(add_least_budget(prepared, place, &settings, "least_budget", values, error));
    for (int i = 0; i < COUNT_OF(UNAIDED); i++) TRY(settings_set(&settings, UNAIDED[i].name, UNAIDED[i].value, error));
    return add_least_budget(prepared, place, &settings, "method_rank", values, error);
}

static Status add_safeguard(const Prepared *prepared, int sequence, int key, Values *values, Error *error) {
    SCOPED_ARENA(arena);
    Backend *backend = prepared->prompt.backend;
    const uint32_t *protect = prepared->plan->decode.protect;
    const size_t words = bitmap_words(prepared->prompt.cache.capacity);
    uint32_t *bitmap = ARENA_NEW(&arena, uint32_t, words);
    TRY(arena_check(&arena, error));
    if (protect) TRY(backend->download(backend, bitmap, protect + sequence * words, words * sizeof *bitmap, error));
    int count = 0;
    for (size_t i = 0; i < words; i++) count += __builtin_popcount(bitmap[i]);
    values_set(values, "protected", bitmap_has(bitmap, key));
    values_set(values, "protected_keys", count);
    return STATUS_OK;
}

static Status add_error(const Prepared *prepared, const KeyPlace *place, Values *values, Error *error) {
    const Prompt *prompt = &prepared->prompt;
    const int sequence = list_owner(&prompt->cache, prepared->plan->decode.rule, place->list).sequence;
    const float *errors = prepared->method->attention.errors(prepared->built->index);
    const int first = MIN(prompt_first_visible(prompt, prompt->count), place->key);
    int rank = 0;
    double ratio = 0;
    TRY(rank_among(prompt->backend, errors + (size_t)sequence * prompt->cache.capacity, first,
                   MAX(prompt->count, place->key + 1), place->key, &rank, &ratio, error));
    values_set(values, "error_ratio", sqrt(ratio)); // the errors are squared
    if (place->key < prompt->count) values_set(values, "error_rank", rank);
    return add_safeguard(prepared, sequence, place->key, values, error);
}

Status explain_ranks(const Prepared *prepared, const KeyPlace *place, Values *values, Error *error) {
    TRY(add_true_rank(prepared, place, values, error));
    if (prepared->plan->decode.indices && prepared->plan->budget > 0)
        TRY(add_method_ranks(prepared, place, values, error));
    return prepared->method->attention.errors ? add_error(prepared, place, values, error) : STATUS_OK;
}
