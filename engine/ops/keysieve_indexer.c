// The indexer's entry points in keysieve_ops.h. They check the caller's structs, let the method choose a screening for
// each chunk from its shape and the layer's tuning, and hand both to the back end.
#include <stdlib.h>

#include "engine/base/numbers.h"
#include "engine/ops/host_indexer.h"
#include "engine/ops/library.h"

enum { WORKSPACE_ALIGNMENT = 256, VECTOR_ALIGNMENT = 16, MOST_TOP_K = 1 << 20 };

struct KeysieveIndexer {
    OpenLayer layer;
    KeysieveIndexerShape shape;
    Tuning tuning;
};

static Backend *backend_of(const KeysieveIndexer *indexer) {
    return indexer->layer.prompt.backend;
}

static bool is_on_device(const KeysieveIndexer *indexer) {
    return backend_of(indexer)->indexer->workspace_bytes != NULL;
}

static Status check_shape(const KeysieveIndexerShape *shape, Error *error) {
    TRY(check_size("KeysieveIndexerShape", shape, sizeof *shape, error));
    if (shape->device < KEYSIEVE_HOST) return FAIL(error, STATUS_BAD_INPUT, "there is no device %d", shape->device);
    if (shape->dtype < KEYSIEVE_FP32 || shape->dtype > KEYSIEVE_FP8)
        return FAIL(error, STATUS_BAD_INPUT, "the dtype %d is none of fp32, fp16, bf16 and fp8", shape->dtype);
    if (shape->heads < 1 || shape->heads > MOST_HEADS || shape->dim < 1 || shape->dim > MOST_DIM || shape->top_k < 1 ||
        shape->top_k > MOST_TOP_K)
        return FAIL(error, STATUS_BAD_INPUT,
                    "an indexer has 1 to %d heads, a dimension of 1 to %d and a top_k of 1 to %d", MOST_HEADS, MOST_DIM,
                    MOST_TOP_K);
    return STATUS_OK;
}

static Status read_pages(const KeysieveChunk *given, IndexerChunk *chunk, Error *error) {
    const int64_t page_bytes = given->page_keys * (int64_t)(chunk->dim + sizeof(float));
    const KeyPages pages = {
        .table = given->page_table,
        .table_stride = given->table_stride,
        .count = given->pages,
        .page_keys = given->page_keys,
        .stride = given->page_stride ? given->page_stride : page_bytes,
        .request_rows = given->request_rows ? given->request_rows : 1,
    };
    if (chunk->type != DTYPE_E4M3) return FAIL(error, STATUS_BAD_INPUT, "paged keys must be FP8");
    if (given->keys || given->k_scale || given->starts)
        return FAIL(error, STATUS_BAD_INPUT, "a chunk with pages takes no keys, k_scale or starts");
    if (pages.page_keys < LEAST_PAGE_KEYS || (pages.page_keys & (pages.page_keys - 1)))
        return FAIL(error, STATUS_BAD_INPUT, "a page holds a power of two of keys from %d, not %d", LEAST_PAGE_KEYS,
                    pages.page_keys);
    if (pages.stride < page_bytes || pages.stride % VECTOR_ALIGNMENT != 0)
        return FAIL(error, STATUS_BAD_INPUT, "pages must lie a multiple of %d bytes apart, and at least %lld",
                    VECTOR_ALIGNMENT, (long long)page_bytes);
    if (pages.count < 1 || pages.table_stride < 1 || (int64_t)pages.table_stride * pages.page_keys >= MOST_KEYS)
        return FAIL(error, STATUS_BAD_INPUT, "there must be a page, and a row of the table must span 1 to %d keys",
                    MOST_KEYS - 1);
    if (pages.request_rows < 1 || chunk->rows % pages.request_rows != 0)
        return FAIL(error, STATUS_BAD_INPUT, "%d rows are not whole requests of %d", chunk->rows, pages.request_rows);
    chunk->pages = pages;
    chunk->keys = pages.table_stride * pages.page_keys;
    chunk->decode = true;
    return STATUS_OK;
}

static Status read_chunk(const KeysieveIndexer *indexer, const KeysieveChunk *given, IndexerJob *job, Error *error) {
    TRY(check_size("KeysieveChunk", given, sizeof *given, error));
    IndexerChunk chunk = {
        .type = (DType)indexer->shape.dtype,
        .rows = given->rows,
        .heads = indexer->shape.heads,
        .dim = indexer->shape.dim,
        .keys = given->keys,
        .top_k = indexer->shape.top_k,
        .q = given->q,
        .k = given->k,
        .weights = given->weights,
        .k_scale = given->k_scale,
        .ks = given->starts,
        .ke = given->ends,
        .decode = given->rows == 1,
    };
    if (given->page_table)
        TRY(read_pages(given, &chunk, error));
    else if (given->table_stride || given->pages || given->page_keys || given->page_stride || given->request_rows)
        return FAIL(error, STATUS_BAD_INPUT, "the chunk describes pages, and has no page_table");
    if (chunk.rows < 1 || chunk.rows > MOST_KEYS || chunk.keys < 1 || chunk.keys > MOST_KEYS)
        return FAIL(error, STATUS_BAD_INPUT, "a chunk has 1 to %d rows and keys, not %d and %d", MOST_KEYS, chunk.rows,
                    chunk.keys);
    if (given->row_keys < 0) return FAIL(error, STATUS_BAD_INPUT, "row_keys must not be negative");
    chunk.row_keys = given->row_keys ? MIN(given->row_keys, chunk.keys) : chunk.keys - MIN(chunk.rows, chunk.keys) / 2;
    *job = (IndexerJob){.backend = backend_of(indexer),
                        .settings = &indexer->layer.settings,
                        .chunk = chunk,
                        .tuning = indexer->tuning};
    return STATUS_OK;
}

static Status check_arrays(const KeysieveIndexer *indexer, const IndexerChunk *chunk, Error *error) {
    if (!chunk->q || !chunk->k || !chunk->weights || !chunk->ke || !(chunk->k_scale || chunk->pages.table))
        return library_refuse_null();
    const uintptr_t starts = (uintptr_t)chunk->q | (uintptr_t)chunk->k | (uintptr_t)chunk->weights;
    if (!is_on_device(indexer) || starts % VECTOR_ALIGNMENT == 0) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "q, k and weights must start at multiples of %d bytes", VECTOR_ALIGNMENT);
}

static Status choose_screening(const KeysieveIndexer *indexer, const IndexerJob *job, Screening *screening,
                               Error *error) {
    const IndexerStages *stages = &indexer->layer.method->indexer;
    *screening = (Screening){.threshold = THRESHOLD_NONE, .retained = job->chunk.heads};
    return stages->plan ? stages->plan(job, screening, NULL, error) : STATUS_OK;
}

int keysieve_indexer_plan(const KeysieveIndexerShape *shape, const char *const *params, KeysieveIndexer **indexer) {
    Error *error = library_error();
    if (indexer) *indexer = NULL;
    if (!shape || !indexer) return library_refuse_null();
    TRY(check_shape(shape, error));
    KeysieveIndexer *made = calloc(1, sizeof *made);
    if (!made) return FAIL(error, STATUS_FAILED, "out of memory");
    made->shape = *shape;
    const Status status = layer_open_indexer(shape->device, params, &made->layer, error);
    if (status == STATUS_OK)
        *indexer = made;
    else
        keysieve_indexer_destroy(made);
    return status;
}

int keysieve_indexer_describe(KeysieveIndexer *indexer, const KeysieveChunk *chunk, KeysieveChunkInfo *info) {
    Error *error = library_error();
    if (!indexer || !chunk || !info) return library_refuse_null();
    if (info->size < sizeof *info) return check_size("KeysieveChunkInfo", info, sizeof *info, error);
    IndexerJob job = {0};
    TRY(read_chunk(indexer, chunk, &job, error));
    SCOPED(visit_end) Visit visit = {.callers = uselocale(indexer->layer.plain)};
    Screening screening;
    TRY(choose_screening(indexer, &job, &screening, error));
    const IndexerStages *stages = &indexer->layer.method->indexer;
    *info = (KeysieveChunkInfo){
        .size = info->size,
        .wants_tuning = stages->tune && indexer->tuning.count == 0 && stages->wants_tuning(&job),
        .retained = screening.retained,
    };
    Backend *backend = backend_of(indexer);
    if (is_on_device(indexer))
        info->workspace_bytes = backend->indexer->workspace_bytes(backend, &job.chunk, &screening);
    return STATUS_OK;
}

// Tuning is allowed to wait for the device, so it can read how many keys the rows really see.
static Status count_row_keys(IndexerJob *job, Arena *arena, Error *error) {
    IndexerChunk *chunk = &job->chunk, host = *chunk;
    int32_t *ks = ARENA_NEW(arena, int32_t, chunk->rows), *ke = ARENA_NEW(arena, int32_t, chunk->rows);
    TRY(arena_check(arena, error));
    if (chunk->ks) TRY(job->backend->download(job->backend, ks, chunk->ks, chunk->rows * sizeof *ks, error));
    TRY(job->backend->download(job->backend, ke, chunk->ke, chunk->rows * sizeof *ke, error));
    host.ks = ks;
    host.ke = ke;
    TRY(host_clamp_ranges(&host, arena, error));
    int64_t pairs = 0;
    for (int row = 0; row < host.rows; row++) pairs += host.ke[row] - host.ks[row];
    if (job->backend->memory == &host_allocator) *chunk = host;
    chunk->row_keys = (int)(pairs / host.rows);
    return STATUS_OK;
}

int keysieve_indexer_tune(KeysieveIndexer *indexer, const KeysieveChunk *chunk, void *stream) {
    enum { LEAST_ROW_KEYS = 256 }; // fewer say nothing about a bound, as in a warm-up on empty rows
    Error *error = library_error();
    if (!indexer || !chunk) return library_refuse_null();
    IndexerJob job = {0};
    TRY(read_chunk(indexer, chunk, &job, error));
    TRY(check_arrays(indexer, &job.chunk, error));
    if (chunk->page_table) return FAIL(error, STATUS_BAD_INPUT, "a paged step uses no bound; tune on a prefill chunk");
    const IndexerStages *stages = &indexer->layer.method->indexer;
    if (!stages->tune) return STATUS_OK;
    SCOPED(visit_end) Visit visit = {.release_scratch = true};
    TRY(visit_begin(&indexer->layer, stream, &visit, error));
    SCOPED_ARENA(arena);
    TRY(count_row_keys(&job, &arena, error));
    if (job.chunk.row_keys < LEAST_ROW_KEYS) return STATUS_OK;
    job.chunk.decode = false;
    TRY(stages->tune(&job, &job.tuning, error));
    indexer->tuning = job.tuning;
    return STATUS_OK;
}

int keysieve_indexer_topk(KeysieveIndexer *indexer, const KeysieveChunk *chunk, void *workspace, size_t workspace_bytes,
                          void *stream) {
    Error *error = library_error();
    if (!indexer || !chunk) return library_refuse_null();
    IndexerJob job = {0};
    TRY(read_chunk(indexer, chunk, &job, error));
    TRY(check_arrays(indexer, &job.chunk, error));
    if (!chunk->indices) return library_refuse_null();
    SCOPED(visit_end) Visit visit = {.release_scratch = !is_on_device(indexer)};
    TRY(visit_begin(&indexer->layer, stream, &visit, error));
    Screening screening;
    TRY(choose_screening(indexer, &job, &screening, error));
    if (!is_on_device(indexer)) return host_select_in_place(job.backend, job.chunk, &screening, chunk->indices, error);

    if (!workspace || (uintptr_t)workspace % WORKSPACE_ALIGNMENT != 0)
        return FAIL(error, STATUS_BAD_INPUT, "the workspace must start at a multiple of %d bytes", WORKSPACE_ALIGNMENT);
    Workspace given = {.memory = workspace, .bytes = workspace_bytes};
    job.backend->workspace = &given;
    const Status status = indexer_select(job.backend, &job.chunk, &screening, chunk->indices, error);
    job.backend->workspace = NULL;
    return status;
}

void keysieve_indexer_destroy(KeysieveIndexer *indexer) {
    if (!indexer) return;
    layer_close(&indexer->layer);
    free(indexer);
}
