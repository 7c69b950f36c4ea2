#include "engine/replay/indexer_check.h"

#include <math.h>

#include "engine/base/linalg.h"
#include "engine/base/numbers.h"
#include "engine/base/rank.h"

enum { MOST_ROWS = 16 };
static const double MOST_PRODUCTS = 3e8; // about a tenth of a second, though one row is checked whatever it takes

// The most by which a score may be off, as a share of k_scale * |k| * sum over heads of |weight| * |q|. FP8 tensor
// cores keep 14 bits.
static double rounding_allowance(const Backend *backend, const IndexerChunk *chunk) {
    if (backend->memory != &host_allocator && chunk->type == DTYPE_E4M3) return 0.015;
    return chunk->dim * 0x1p-21 + (8 * chunk->heads + 64) * 0x1p-24;
}

// Replaces each of the back end's `scores` [keys] that is not within the allowance. `q` is the row's, widened.
static void correct_scores(const IndexerChunk *chunk, int row, const float *q, double allowance, float *scores) {
    const int dim = chunk->dim;
    const float *weights = chunk->weights + (size_t)row * chunk->heads;
    double query_size = 0;
    for (int head = 0; head < chunk->heads; head++)
        query_size += fabsf(weights[head]) * sqrt(dot_floats(q + head * dim, q + head * dim, dim));
#pragma omp parallel for
    for (int key = chunk->ks[row]; key < chunk->ke[row]; key++) {
        float k[MOST_DIM];
        double score = 0;
        dtype_to_float(chunk->type, chunk->k, (size_t)key * dim, (size_t)dim, k);
        for (int head = 0; head < chunk->heads; head++) {
            float product = 0;
#pragma omp simd reduction(+ : product)
            for (int i = 0; i < dim; i++) product += q[head * dim + i] * k[i];
            score += (double)weights[head] * fmaxf(product, 0);
        }
        score *= chunk->k_scale[key];
        const double allowed = allowance * query_size * sqrt(dot_floats(k, k, dim)) * chunk->k_scale[key] + 0x1p-126;
        if (isfinite((float)score) && !(fabs(scores[key] - score) <= allowed)) scores[key] = (float)score;
    }
}

static Status select_row(Backend *backend, const Batch *batch, int place, int top_k, int32_t *ids, Error *error) {
    SCOPED_ARENA(arena);
    const int step = place / batch->host.rows, row = place % batch->host.rows;
    const IndexerChunk host = batch_chunk(&batch->host, step, top_k), placed = batch_chunk(&batch->placed, step, top_k);
    const int first = host.ks[row], count = host.ke[row] - first;
    const size_t size = (size_t)host.heads * host.dim;
    float *q = ARENA_NEW(&arena, float, size), *scores = ARENA_NEW(&arena, float, host.keys);
    Rank *ranks = ARENA_NEW(&arena, Rank, count);
    TRY(arena_check(&arena, error));
    dtype_to_float(host.type, host.q, row * size, size, q);
    if (count) TRY(backend->indexer->inspect_rows(backend, &placed, NULL, row, 1, scores, NULL, error));
    correct_scores(&host, row, q, rounding_allowance(backend, &host), scores);
    for (int i = 0; i < count; i++) ranks[i] = rank_of(scores[first + i], first + i);
    ranks_sort(ranks, count);
    for (int i = 0; i < top_k; i++) ids[i] = i < count ? rank_key(ranks[i]) : -1;
    return STATUS_OK;
}

Status indexer_check_rows(Backend *backend, const Batch *batch, int top_k, Arena *arena, CheckedRows *checked,
                          Error *error) {
    const int rows = batch->steps * batch->host.rows;
    const double affordable = MOST_PRODUCTS / ((double)batch->layer->keys * batch->layer->heads * batch->layer->dim);
    const int count = (int)fmax(1, fmin(affordable, MIN(rows, MOST_ROWS)));
    *checked = (CheckedRows){
        .count = count, .rows = ARENA_NEW(arena, int, count), .ids = ARENA_NEW(arena, int32_t, (size_t)count * top_k)};
    TRY(arena_check(arena, error));
    for (int i = 0; i < count; i++) {
        TRY(progress_report(backend->progress, STAGE_STEP, (double)i / count, error));
        checked->rows[i] = (int)((int64_t)rows * (i + 1) / count - 1);
        TRY(select_row(backend, batch, checked->rows[i], top_k, checked->ids + (size_t)i * top_k, error));
    }
    return STATUS_OK;
}
