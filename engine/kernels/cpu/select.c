// Exact scores and top-k selection on the CPU. It has three kernels: one scores every visible key by q.k, one fills
// each list with the forced keys and the best of the rest by any scores, and one reranks a list of candidates by their
// exact scores.
#include "engine/kernels/host/select.h"

#include <omp.h>

#include "engine/kernels/cpu/kernels.h"
#include "engine/kernels/host/group_mass.h"

enum { SCORED_PART = 2048, PART_HEADS = 8 };

void combine_products(GroupRule rule, int first_head, int heads, const float *products, int pitch, int count,
                      float *scores) {
    for (int h = 0; h < heads; h++, products += pitch) {
        const bool first = first_head + h == 0;
        if (first) memcpy(scores, products, count * sizeof *scores);
        if (!first && rule == GROUP_SUM) {
#pragma omp simd
            for (int i = 0; i < count; i++) scores[i] += products[i];
        }
        if (!first && rule != GROUP_SUM) {
#pragma omp simd
            for (int i = 0; i < count; i++) scores[i] = MAX(scores[i], products[i]);
        }
    }
}

// Scores `count` keys for a list: those in `keys`, or from `first` on if it is NULL.
static void score_part(const Primitives *math, const KvCache *cache, const Decode *decode, int list,
                       const int32_t *keys, int first, int count, float *scores) {
    const ListOwner owner = list_owner(cache, decode->rule, list);
    const int dim = cache->dim, rows = tile_rows(dim);
    _Alignas(64) float q[PART_HEADS * MOST_DIM], tile[TILE_FLOATS], products[PART_HEADS * TILE_ROWS];
    for (int h = 0; h < owner.heads; h += PART_HEADS) {
        const int heads = MIN(PART_HEADS, owner.heads - h);
        math->widen(cache->type, decode->q, query_place(cache, decode, owner.first_head + h), (size_t)heads * dim, q);
        for (int start = 0; start < count; start += rows) {
            const int size = MIN(rows, count - start);
            widen_rows(math, cache, false, owner.sequence, keys ? keys + start : NULL, first + start, size,
                       count - start - size, tile);
            math->multiply(q, heads, tile, size, dim, products, TILE_ROWS);
            combine_products(decode->rule, h, heads, products, TILE_ROWS, size, scores + start);
        }
    }
}

Status cpu_score_keys(Backend *backend, const KvCache *cache, const Decode *decode, float *scores, Error *error) {
    if (decode->rule == GROUP_MASS) return host_score_by_mass(backend, cache, decode, scores, error);
    const int lists = decode_lists(cache, decode->rule);
    const int tasks = lists * CEIL_DIV(decode->end - decode->first, SCORED_PART);
    // Consecutive tasks take the same keys for different lists, so that the heads of one sequence find those keys in
    // the processor's cache.
#pragma omp parallel for schedule(dynamic) if (tasks > 1)
    for (int task = 0; task < tasks; task++) {
        const int list = task % lists, first = decode->first + task / lists * SCORED_PART;
        score_part(host_of(backend)->math, cache, decode, list, NULL, first, MIN(SCORED_PART, decode->end - first),
                   scores + (size_t)list * cache->capacity + first);
    }
    host_mark(backend, "score");
    return STATUS_OK;
}

static void select_list(const Primitives *math, const KvCache *cache, const Decode *decode, int list,
                        const float *scores, Rank *scratch) {
    int32_t *indices = decode->indices + (size_t)list * decode->budget;
    ScoreRange rest = {.scores = scores, .first = decode->first + MIN(decode->sink, decode->end - decode->first)};
    rest.end = MAX(decode->end - decode->recent, rest.first);
    int taken = 0;
    for (int key = decode->first; key < rest.first; key++) indices[taken++] = key;
    for (int key = rest.end; key < decode->end; key++) indices[taken++] = key;
    if (decode->protect)
        rest.skipped = decode->protect + list_owner(cache, decode->rule, list).sequence * bitmap_words(cache->capacity);
    for (int word = rest.first / 32; rest.skipped && word < CEIL_DIV(rest.end, 32); word++)
        for (uint32_t bits = rest.skipped[word]; bits; bits &= bits - 1) {
            const int key = 32 * word + __builtin_ctz(bits);
            if (key >= rest.first && key < rest.end) indices[taken++] = key;
        }
    taken += select_best(math, &rest, decode->budget - taken, scratch, indices + taken);
    while (taken < decode->budget) indices[taken++] = -1;
}

// The static schedule gives list i to thread i first. So only threads with a number below `lists` do any work, and only
// they need scratch memory.
Status cpu_select_pitched(Backend *backend, const KvCache *cache, const Decode *decode, const float *scores,
                          size_t pitch, Error *error) {
    const int lists = decode_lists(cache, decode->rule);
    const size_t capacity = (size_t)cache->capacity;
    Rank *ranks =
        host_scratch(backend, SCRATCH_RANKS, MIN(lists, omp_get_max_threads()) * capacity * sizeof *ranks, error);
    if (!ranks) return STATUS_BAD_INPUT;
#pragma omp parallel for schedule(static, 1) if (lists > 1)
    for (int list = 0; list < lists; list++)
        select_list(host_of(backend)->math, cache, decode, list, scores ? scores + list * pitch : NULL,
                    ranks + omp_get_thread_num() * capacity);
    host_mark(backend, "select");
    return decode->output ? cpu_attend_listed(backend, cache, decode, NULL, error) : STATUS_OK;
}

Status cpu_select_top(Backend *backend, const KvCache *cache, const Decode *decode, const float *scores, Error *error) {
    return cpu_select_pitched(backend, cache, decode, scores, (size_t)cache->capacity, error);
}

// `keys`, `scores` and `ranks` are scratch arrays of `count` elements.
static void rerank_list(const Primitives *math, const KvCache *cache, const Decode *decode, int list,
                        const int32_t *candidates, int count, int32_t *keys, float *scores, Rank *ranks) {
    const int sequence = list_owner(cache, decode->rule, list).sequence;
    int32_t *indices = decode->indices + (size_t)list * decode->budget;
    int taken = 0, open = 0;
    for (int i = 0; i < count && candidates[i] >= 0; i++) {
        if (key_is_forced(cache, decode, sequence, candidates[i]))
            indices[taken++] = candidates[i];
        else
            keys[open++] = candidates[i];
    }
    score_part(math, cache, decode, list, keys, 0, open, scores);
    for (int i = 0; i < open; i++) ranks[i] = rank_of(scores[i], keys[i]);
    ranks_keep_best(ranks, open, decode->budget - taken);
    for (int i = 0; taken < decode->budget; i++) indices[taken++] = i < open ? rank_key(ranks[i]) : -1;
}

Status cpu_rerank(Backend *backend, const KvCache *cache, const Decode *decode, const int32_t *candidates, int count,
                  Error *error) {
    const int lists = decode_lists(cache, decode->rule);
    const size_t total = (size_t)lists * count;
    Rank *ranks = host_scratch(backend, SCRATCH_RANKS, total * (sizeof(Rank) + sizeof(int32_t) + sizeof(float)), error);
    if (!ranks) return STATUS_BAD_INPUT;
    int32_t *keys = (int32_t *)(ranks + total);
    float *scores = (void *)(keys + total);
#pragma omp parallel for schedule(dynamic) if (lists > 1)
    for (int list = 0; list < lists; list++) {
        const size_t place = (size_t)list * count;
        rerank_list(host_of(backend)->math, cache, decode, list, candidates + place, count, keys + place,
                    scores + place, ranks + place);
    }
    host_mark(backend, "rerank");
    return decode->output ? cpu_attend_listed(backend, cache, decode, NULL, error) : STATUS_OK;
}
