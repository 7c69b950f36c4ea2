// The reference for the indexer, which scores every visible key and keeps each row's best. The score is
//
//     k_scale * sum_h weight_h * relu(q_h . k),
//
// in fp32, with the channels and the heads added in order.
#include "engine/base/limits.h"
#include "engine/kernels/reference/kernels.h"

static float score_key(const IndexerChunk *chunk, const float *q, const float *weights, int key) {
    float k[MOST_DIM], sum = 0;
    dtype_to_float(chunk->type, chunk->k, (size_t)key * chunk->dim, (size_t)chunk->dim, k);
    for (int head = 0; head < chunk->heads; head++) {
        float product = 0;
        for (int d = 0; d < chunk->dim; d++) product += q[head * chunk->dim + d] * k[d];
        sum += weights[head] * (product > 0 ? product : 0);
    }
    return sum * chunk->k_scale[key];
}

Status reference_select_full(Backend *backend, const IndexerChunk *chunk, int32_t *ids, Error *error) {
    SCOPED_ARENA(arena);
    const size_t size = (size_t)chunk->heads * chunk->dim;
    float *q = ARENA_NEW(&arena, float, size);
    Rank *ranks = ARENA_NEW(&arena, Rank, chunk->keys);
    TRY(arena_check(&arena, error));
    for (int row = 0; row < chunk->rows; row++) {
        TRY(progress_report(backend->progress, STAGE_STEP, (double)row / chunk->rows, error));
        dtype_to_float(chunk->type, chunk->q, row * size, size, q);
        const int first = chunk->ks[row], count = chunk->ke[row] - first;
#pragma omp parallel for
        for (int i = 0; i < count; i++)
            ranks[i] = rank_of(score_key(chunk, q, chunk->weights + (size_t)row * chunk->heads, first + i), first + i);
        host_mark(backend, "score");
        ranks_sort(ranks, count);
        for (int i = 0; i < chunk->top_k; i++)
            ids[(size_t)row * chunk->top_k + i] = i < count ? rank_key(ranks[i]) : -1;
        host_mark(backend, "select");
    }
    return STATUS_OK;
}

// The same arithmetic as score_key, on the layout that screening uses.
void reference_score_heads(const HeadSet *set, const float *keys, const int32_t *places, int count, float *sums) {
    for (int i = 0; i < count; i++) {
        const float *key = keys + (size_t)places[i] * set->dim;
        sums[i] = 0;
        for (int row = 0; row < set->count; row++) {
            const float *q = set->rows + head_set_place(set, row, 0);
            float product = 0;
            for (int d = 0; d < set->dim; d++) product += q[d * HEAD_LANES] * key[d];
            sums[i] += set->weights[row] * (product > set->floors[row] ? product : set->floors[row]);
        }
    }
}
