// Quest on the CPU. The index holds each channel's minimum and maximum over every page of keys. A step scores a page by
// the most that any of its keys could score, and attends to the best pages.
//
// That bound is the sum over channels of max(q * minimum, q * maximum). It is computed as one dot product, of (min(q,
// 0), max(q, 0)) with the page's (minima, maxima).
#include "engine/kernels/cpu/kernels.h"

enum { PART_PAGES = 512, PART_HEADS = 4 };

static void bound_page(const Primitives *math, const KvCache *cache, const PageIndex *index, int sequence, int page) {
    const size_t dim = (size_t)cache->dim;
    float bounds[2 * MOST_DIM], key[MOST_DIM], *low = bounds, *high = bounds + dim;
    for (size_t d = 0; d < dim; d++) {
        low[d] = INFINITY;
        high[d] = -INFINITY;
    }
    for (int j = page * index->page_keys; j < (page + 1) * index->page_keys; j++) {
        math->widen(cache->type, cache->k, key_place(cache, sequence, j), dim, key);
#pragma omp simd
        for (size_t d = 0; d < dim; d++) {
            low[d] = key[d] < low[d] || isnan(key[d]) ? key[d] : low[d];
            high[d] = key[d] > high[d] || isnan(key[d]) ? key[d] : high[d];
        }
    }
    dtype_from_float(cache->type, bounds, 2 * dim, index->bounds, ((size_t)sequence * index->pages + page) * 2 * dim);
}

Status cpu_page_bounds(Backend *backend, const KvCache *cache, const PageIndex *index, int first, int end,
                       Error *error) {
    (void)error;
    const int first_page = first / index->page_keys;
    const size_t pages = (size_t)(end / index->page_keys - first_page), tasks = cache->sequences * pages;
#pragma omp parallel for if (tasks > 64)
    for (size_t task = 0; task < tasks; task++)
        bound_page(host_of(backend)->math, cache, index, (int)(task / pages), first_page + (int)(task % pages));
    return STATUS_OK;
}

static void score_pages(const Primitives *math, const KvCache *cache, const PageIndex *index, const Decode *decode,
                        int list, int first, int count, float *scores) {
    const ListOwner owner = list_owner(cache, decode->rule, list);
    const int dim = cache->dim, rows = tile_rows(2 * dim);
    _Alignas(64) float q[PART_HEADS * 2 * MOST_DIM], tile[TILE_FLOATS], products[PART_HEADS * TILE_ROWS];
    for (int h = 0; h < owner.heads; h += PART_HEADS) {
        const int heads = MIN(PART_HEADS, owner.heads - h);
        for (int i = 0; i < heads; i++) {
            float *split = q + 2 * i * dim;
            math->widen(cache->type, decode->q, query_place(cache, decode, owner.first_head + h + i), (size_t)dim,
                        split);
            for (int d = 0; d < dim; d++) {
                split[dim + d] = MAX(split[d], 0);
                split[d] = MIN(split[d], 0);
            }
        }
        for (int start = 0; start < count; start += rows) {
            const int size = MIN(rows, count - start);
            math->widen(cache->type, index->bounds, ((size_t)owner.sequence * index->pages + first + start) * 2 * dim,
                        (size_t)size * 2 * dim, tile);
            math->multiply(q, heads, tile, size, 2 * dim, products, TILE_ROWS);
            combine_products(decode->rule, h, heads, products, TILE_ROWS, size, scores + start);
        }
    }
}

Status cpu_page_step(Backend *backend, const KvCache *cache, const PageIndex *index, const Decode *decode,
                     Error *error) {
    const int lists = decode_lists(cache, decode->rule), size = index->page_keys;
    const int first_page = decode->first / size, end_page = CEIL_DIV(decode->end, size);
    const int parts = CEIL_DIV(end_page - first_page, PART_PAGES);
    const size_t pitch = (size_t)index->pages * size;
    float *scores = host_scratch(backend, SCRATCH_SCORES, lists * pitch * sizeof *scores, error);
    if (!scores) return STATUS_BAD_INPUT;
    TRY(cpu_page_bounds(backend, cache, index, MAX(decode->end - decode->new_keys, 0), decode->end, error));
    if (decode->new_keys > 0) host_mark(backend, "append");
#pragma omp parallel for schedule(dynamic) if (lists * parts > 1)
    for (int task = 0; task < lists * parts; task++) {
        const int list = task / parts, first = first_page + task % parts * PART_PAGES;
        const int count = MIN(PART_PAGES, end_page - first);
        float page_scores[PART_PAGES] = {0}, *to = scores + list * pitch + (size_t)first * size;
        score_pages(host_of(backend)->math, cache, index, decode, list, first, count, page_scores);
        for (int page = 0; page < count; page++) {
#pragma omp simd
            for (int i = 0; i < size; i++) to[page * size + i] = page_scores[page];
        }
    }
    host_mark(backend, "scan");
    const Decode forced = with_last_page(decode, size);
    return cpu_select_pitched(backend, cache, &forced, scores, pitch, error);
}
