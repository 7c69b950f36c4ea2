#include "engine/ops/host_indexer.h"

#include <string.h>

#include "engine/base/numbers.h"
#include "engine/base/rank.h"

static int clamp(int value, int least, int most) {
    return MIN(MAX(value, least), most);
}

Status host_clamp_ranges(IndexerChunk *chunk, Arena *arena, Error *error) {
    int32_t *ks = ARENA_NEW(arena, int32_t, chunk->rows), *ke = ARENA_NEW(arena, int32_t, chunk->rows);
    TRY(arena_check(arena, error));
    for (int row = 0; row < chunk->rows; row++) {
        ks[row] = chunk->ks ? clamp(chunk->ks[row], 0, chunk->keys) : 0;
        ke[row] = clamp(chunk->ke[row], ks[row], chunk->keys);
    }
    chunk->ks = ks;
    chunk->ke = ke;
    return STATUS_OK;
}

// Copies the pages that a request's rows see into one array, and gives those rows as a chunk over it.
static Status gather_request(const IndexerChunk *paged, int request, Arena *arena, IndexerChunk *chunk, Error *error) {
    const KeyPages *pages = &paged->pages;
    const size_t first_row = (size_t)request * pages->request_rows, key_bytes = (size_t)pages->page_keys * paged->dim;
    *chunk = *paged;
    chunk->pages = (KeyPages){0};
    chunk->rows = pages->request_rows;
    chunk->decode = chunk->rows == 1;
    chunk->q = (const char *)paged->q + first_row * paged->heads * paged->dim;
    chunk->weights += first_row * paged->heads;
    chunk->ks += first_row;
    chunk->ke += first_row;

    int used = 1;
    for (int row = 0; row < chunk->rows; row++) used = MAX(used, CEIL_DIV(chunk->ke[row], pages->page_keys));
    chunk->keys = used * pages->page_keys;
    char *k = ARENA_NEW(arena, char, (used * key_bytes));
    float *scales = ARENA_NEW(arena, float, chunk->keys);
    TRY(arena_check(arena, error));
    for (size_t i = 0; i < (size_t)used; i++) {
        const int number = clamp(pages->table[(size_t)request * pages->table_stride + i], 0, pages->count - 1);
        const char *page = (const char *)paged->k + number * pages->stride;
        memcpy(k + i * key_bytes, page, key_bytes);
        memcpy(scales + i * pages->page_keys, page + key_bytes, pages->page_keys * sizeof *scales);
    }
    chunk->k = k;
    chunk->k_scale = scales;
    return STATUS_OK;
}

static Status select_sorted(Backend *backend, const IndexerChunk *chunk, const Screening *screening, int32_t *ids,
                            Error *error) {
    TRY(indexer_select(backend, chunk, screening, ids, error));
#pragma omp parallel for if (chunk->rows > 1)
    for (int row = 0; row < chunk->rows; row++) keys_sort(ids + (size_t)row * chunk->top_k, chunk->top_k);
    return STATUS_OK;
}

Status host_select_in_place(Backend *backend, IndexerChunk chunk, const Screening *screening, int32_t *ids,
                            Error *error) {
    SCOPED_ARENA(arena);
    TRY(host_clamp_ranges(&chunk, &arena, error));
    if (!chunk.pages.table) return select_sorted(backend, &chunk, screening, ids, error);
    for (int request = 0; request < chunk.rows / chunk.pages.request_rows; request++) {
        SCOPED_ARENA(keys);
        IndexerChunk own;
        TRY(gather_request(&chunk, request, &keys, &own, error));
        TRY(select_sorted(backend, &own, screening, ids + (size_t)request * own.rows * own.top_k, error));
    }
    return STATUS_OK;
}
