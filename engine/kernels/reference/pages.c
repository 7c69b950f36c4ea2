// The reference for Quest. It keeps each channel's minimum and maximum over every page of keys. No key of a page can
// score more than the sum over channels of max(q * minimum, q * maximum), so a step ranks pages by that sum.
#include "engine/base/limits.h"
#include "engine/base/numbers.h"
#include "engine/kernels/lists.h"
#include "engine/kernels/reference/kernels.h"

static size_t page_place(const KvCache *cache, const PageIndex *index, int sequence, int page) {
    return ((size_t)sequence * index->pages + page) * 2 * cache->dim;
}

Status reference_page_bounds(Backend *backend, const KvCache *cache, const PageIndex *index, int first, int end,
                             Error *error) {
    (void)backend, (void)error;
    const size_t dim = (size_t)cache->dim;
    for (int sequence = 0; sequence < cache->sequences; sequence++)
        for (int page = first / index->page_keys; page < end / index->page_keys; page++) {
            float bounds[2 * MOST_DIM], key[MOST_DIM];
            for (size_t d = 0; d < dim; d++) {
                bounds[d] = INFINITY;
                bounds[dim + d] = -INFINITY;
            }
            for (int j = page * index->page_keys; j < (page + 1) * index->page_keys; j++) {
                dtype_to_float(cache->type, cache->k, key_place(cache, sequence, j), dim, key);
                for (size_t d = 0; d < dim; d++) {
                    if (key[d] < bounds[d] || isnan(key[d])) bounds[d] = key[d];
                    if (key[d] > bounds[dim + d] || isnan(key[d])) bounds[dim + d] = key[d];
                }
            }
            dtype_from_float(cache->type, bounds, 2 * dim, index->bounds, page_place(cache, index, sequence, page));
        }
    return STATUS_OK;
}

static float page_score(const KvCache *cache, const PageIndex *index, const Decode *decode, int list, int page) {
    const ListOwner owner = list_owner(cache, decode->rule, list);
    const size_t dim = (size_t)cache->dim;
    float bounds[2 * MOST_DIM], q[MOST_DIM], score = 0;
    dtype_to_float(cache->type, index->bounds, page_place(cache, index, owner.sequence, page), 2 * dim, bounds);
    for (int h = 0; h < owner.heads; h++) {
        dtype_to_float(cache->type, decode->q, query_place(cache, decode, owner.first_head + h), dim, q);
        double sum = 0;
        for (size_t d = 0; d < dim; d++) sum += fmax((double)q[d] * bounds[d], (double)q[d] * bounds[dim + d]);
        score = combine_score(decode->rule, h, score, (float)sum);
    }
    return score;
}

Status reference_page_step(Backend *backend, const KvCache *cache, const PageIndex *index, const Decode *decode,
                           Error *error) {
    SCOPED_ARENA(arena);
    TRY(reference_page_bounds(backend, cache, index, MAX(decode->end - decode->new_keys, 0), decode->end, error));
    const int lists = decode_lists(cache, decode->rule);
    float *scores = ARENA_NEW(&arena, float, (size_t)lists * cache->capacity);
    TRY(arena_check(&arena, error));
    for (int list = 0; list < lists; list++) {
        float *row = scores + (size_t)list * cache->capacity;
        for (int key = decode->first; key < decode->end; key++) {
            const bool new_page = key == decode->first || key % index->page_keys == 0;
            row[key] = new_page ? page_score(cache, index, decode, list, key / index->page_keys) : row[key - 1];
        }
    }
    host_mark(backend, "scan");
    const Decode forced = with_last_page(decode, index->page_keys);
    return reference_select_top(backend, cache, &forced, scores, error);
}
