// Counts the votes of the prompt's last queries, keeps the keys with the most, and attends to those at each step.
#include "engine/methods/eviction/eviction.h"

#include "engine/base/numbers.h"
#include "engine/base/rank.h"
#include "engine/kernels/lists.h"

enum { POOL_REACH = 3 };

typedef struct {
    int kept;
    int32_t *keys;  // [sequences, kept]
    int32_t *lists; // [sequences, width], scratch for one step
} KeptKeys;

// Adds one head's softmax to `votes`, and overwrites its `products`.
static void add_softmax(const KvCache *cache, const Decode *decode, float *products, int open, float *votes) {
    float top = -INFINITY;
    double total = 0;
    for (int key = decode->first; key < decode->end; key++) {
        products[key] = (float)logit_of(cache->scale, cache->softcap, products[key]);
        top = MAX(top, products[key]);
    }
    for (int key = decode->first; key < decode->end; key++) total += products[key] = expf(products[key] - top);
    for (int key = decode->first; key < MIN(decode->end, open); key++) votes[key] += (float)(products[key] / total);
}

static Status cast_votes(const Prompt *prompt, int voters, const Ballot *ballot, Error *error) {
    SCOPED_ARENA(arena);
    Backend *backend = prompt->backend;
    const KvCache *cache = &prompt->cache;
    const size_t heads = (size_t)cache->sequences * cache->group, size = heads * cache->capacity;
    const size_t dim = (size_t)cache->dim;
    char *host_q = ARENA_NEW(&arena, char, (heads * cache_key_bytes(cache)));
    char *q = BACKEND_NEW(backend, &arena, char, (heads * cache_key_bytes(cache)));
    float *products = ARENA_NEW(&arena, float, size), *scores = BACKEND_NEW(backend, &arena, float, size);
    TRY(arena_check(&arena, error));
    for (int voter = prompt->earlier - voters; voter < prompt->earlier; voter++) {
        TRY(progress_report(backend->progress, STAGE_INDEX, 1 - (double)(prompt->earlier - voter) / voters, error));
        const int position = prompt->earlier_positions[voter];
        const Decode decode = {.q = q,
                               .q_stride = (int64_t)(heads * dim),
                               .first = prompt_first_visible(prompt, position),
                               .end = position + 1,
                               .rule = GROUP_HEAD};
        for (size_t head = 0; head < heads; head++)
            dtype_from_float(cache->type, prompt->earlier_q + (head * prompt->earlier + voter) * dim, dim, host_q,
                             head * dim);
        TRY(backend->upload(backend, q, host_q, heads * cache_key_bytes(cache), error));
        TRY(backend->attention->score_keys(backend, cache, &decode, scores, error));
        TRY(backend->download(backend, products, scores, size * sizeof *scores, error));
#pragma omp parallel for
        for (size_t head = 0; head < heads; head++)
            add_softmax(cache, &decode, products + head * cache->capacity, ballot->open,
                        ballot->votes + head * ballot->open);
    }
    return STATUS_OK;
}

Status eviction_describe(const Prompt *largest, Needs *needs, Error *error) {
    (void)error;
    needs->list_length = largest->cache.capacity;
    needs->queries = settings_int(largest->settings, "vote-window", 1);
    return STATUS_OK;
}

Status ballot_count(const Prompt *prompt, Arena *arena, Ballot **ballot, Error *error) {
    const int asked = settings_int(prompt->settings, "vote-window", 1), window = MIN(asked, prompt->count);
    const size_t size = (size_t)prompt->cache.sequences * (prompt->count - window);
    *ballot = ARENA_NEW(arena, Ballot, 1);
    float *votes = ARENA_NEW(arena, float, size * prompt->cache.group), *merit = ARENA_NEW(arena, float, size);
    TRY(arena_check(arena, error));
    **ballot = (Ballot){window, prompt->count - window, votes, merit};
    return cast_votes(prompt, MIN(window, prompt->earlier), *ballot, error);
}

Status snapkv_index(const Prompt *prompt, Arena *arena, void **index, Error *error) {
    Ballot *ballot = NULL;
    TRY(ballot_count(prompt, arena, &ballot, error));
    const int group = prompt->cache.group, open = ballot->open;
    for (int head = 0; head < prompt->cache.sequences * group; head++) {
        const float *votes = ballot->votes + (size_t)head * open;
        for (int key = 0; key < open; key++) {
            float largest = 0;
            for (int near = MAX(key - POOL_REACH, 0); near < MIN(key + POOL_REACH + 1, open); near++)
                largest = MAX(largest, votes[near]);
            ballot->merit[(size_t)(head / group) * open + key] += largest / (float)group;
        }
    }
    *index = ballot;
    return STATUS_OK;
}

Status eviction_plan(const Prompt *prompt, const Ballot *ballot, int budget, Arena *arena, Allotment *allotment,
                     Error *error) {
    SCOPED_ARENA(scratch);
    const size_t sequences = (size_t)prompt->cache.sequences;
    const int kept = MIN(budget, prompt->count), last = MIN(ballot->window, kept), voted = kept - last;
    if (prompt->earlier == 0 && voted > 0 && voted < ballot->open)
        return FAIL(
            error, STATUS_BAD_INPUT,
            "this method votes with the queries before the evaluated ones, and there are none: lower --queries");
    allotment->budget.keys = kept + prompt->cache.capacity - prompt->count;
    KeptKeys *survivors = allotment->state = ARENA_NEW(arena, KeptKeys, 1);
    int32_t *keys = ARENA_NEW(arena, int32_t, sequences * kept);
    int32_t *lists = ARENA_NEW(arena, int32_t, sequences * allotment->budget.keys);
    Rank *ranks = ARENA_NEW(&scratch, Rank, ballot->open);
    TRY(arena_check(arena, error));
    TRY(arena_check(&scratch, error));
    *survivors = (KeptKeys){kept, keys, lists};
    for (size_t sequence = 0; sequence < sequences; sequence++, keys += kept) {
        for (int key = 0; key < ballot->open; key++)
            ranks[key] = rank_of(ballot->merit[sequence * ballot->open + key], key);
        ranks_keep_best(ranks, ballot->open, voted);
        for (int i = 0; i < kept; i++) keys[i] = i < voted ? rank_key(ranks[i]) : prompt->count - kept + i;
        keys_sort(keys, kept);
    }
    return STATUS_OK;
}

Status eviction_step(const Prompt *prompt, const void *index, const Allotment *allotment, const Decode *decode,
                     int number, Error *error) {
    (void)index, (void)number;
    Backend *backend = prompt->backend;
    const KeptKeys *survivors = allotment->state;
    const size_t sequences = (size_t)prompt->cache.sequences;
    for (size_t sequence = 0; sequence < sequences; sequence++) {
        const int32_t *keys = survivors->keys + sequence * survivors->kept;
        int32_t *list = survivors->lists + sequence * decode->budget;
        int count = 0;
        for (int i = 0; i < survivors->kept; i++)
            if (keys[i] >= decode->first) list[count++] = keys[i];
        for (int key = MAX(prompt->count, decode->first); key < decode->end; key++) list[count++] = key;
        while (count < decode->budget) list[count++] = -1;
    }
    TRY(backend->upload(backend, decode->indices, survivors->lists, sequences * decode->budget * sizeof(int32_t),
                        error));
    return backend->attention->attend_listed(backend, &prompt->cache, decode, NULL, error);
}
