// The reference for attention, exact scores and selection, in plain loops. Over the keys j that are attended to,
//
//     output = sum_j exp(l_j) v_j / sum_j exp(l_j),
//
// where the logit l_j is scale * q.k_j, with the soft cap applied if the layer has one.
#include "engine/base/limits.h"
#include "engine/base/linalg.h"
#include "engine/kernels/host/group_mass.h"
#include "engine/kernels/lists.h"
#include "engine/kernels/reference/kernels.h"

static double product(const KvCache *cache, const Decode *decode, int head, int key) {
    float q[MOST_DIM], k[MOST_DIM];
    const size_t dim = (size_t)cache->dim;
    dtype_to_float(cache->type, decode->q, query_place(cache, decode, head), dim, q);
    dtype_to_float(cache->type, cache->k, key_place(cache, head / cache->group, key), dim, k);
    return dot_floats(q, k, cache->dim);
}

double reference_logit(const KvCache *cache, const Decode *decode, int head, int key) {
    return logit_of(cache->scale, cache->softcap, product(cache, decode, head, key));
}

// With NULL `keys`, attends to `count` keys from the first visible one. `logits` is scratch for `count`.
static void attend(const KvCache *cache, const Decode *decode, int head, const int32_t *keys, const float *bias,
                   int count, double *logits) {
    const double sink = sink_logit(cache, decode, head);
    const size_t dim = (size_t)cache->value_dim;
    double top = sink, sum[MOST_DIM] = {0};
    float row[MOST_DIM];
    for (int i = 0; i < count; i++) {
        const int key = keys ? keys[i] : decode->first + i;
        logits[i] = key < 0 ? -INFINITY : reference_logit(cache, decode, head, key) + (bias ? bias[i] : 0);
        top = fmax(top, logits[i]);
    }
    double total = sink == -INFINITY ? 0 : exp(sink - top);
    for (int i = 0; i < count; i++) {
        if (logits[i] == -INFINITY) continue;
        const int key = keys ? keys[i] : decode->first + i;
        const double weight = exp(logits[i] - top);
        dtype_to_float(cache->type, cache->v, row_place(cache, &cache->v_strides, head / cache->group, key), dim, row);
        for (size_t d = 0; d < dim; d++) sum[d] += weight * row[d];
        total += weight;
    }
    for (size_t d = 0; d < dim; d++) row[d] = total == 0 ? 0 : (float)(sum[d] / total);
    dtype_from_float(decode->output_type, row, dim, decode->output, head * dim);
    if (decode->log_sums) decode->log_sums[head] = total == 0 ? -INFINITY : (float)(top + log(total));
}

Status reference_attend_dense(Backend *backend, const KvCache *cache, const Decode *decode, Error *error) {
    const int count = decode->end - decode->first;
    double *logits = host_scratch(backend, SCRATCH_PARTS, count * sizeof *logits, error);
    if (!logits) return STATUS_BAD_INPUT;
    for (int head = 0; head < cache->sequences * cache->group; head++)
        attend(cache, decode, head, NULL, NULL, count, logits);
    host_mark(backend, "attend");
    return STATUS_OK;
}

Status reference_attend_listed(Backend *backend, const KvCache *cache, const Decode *decode, const float *bias,
                               Error *error) {
    double *logits = host_scratch(backend, SCRATCH_PARTS, decode->budget * sizeof *logits, error);
    if (!logits) return STATUS_BAD_INPUT;
    for (int head = 0; head < cache->sequences * cache->group; head++) {
        const size_t list = (size_t)(decode->rule == GROUP_HEAD ? head : head / cache->group) * decode->budget;
        attend(cache, decode, head, decode->indices + list, bias ? bias + list : NULL, decode->budget, logits);
    }
    host_mark(backend, "attend");
    return STATUS_OK;
}

static float list_score(const KvCache *cache, const Decode *decode, int list, int key) {
    const ListOwner owner = list_owner(cache, decode->rule, list);
    float score = 0;
    for (int h = 0; h < owner.heads; h++)
        score = combine_score(decode->rule, h, score, (float)product(cache, decode, owner.first_head + h, key));
    return score;
}

Status reference_score_keys(Backend *backend, const KvCache *cache, const Decode *decode, float *scores, Error *error) {
    if (decode->rule == GROUP_MASS) return host_score_by_mass(backend, cache, decode, scores, error);
    for (int list = 0; list < decode_lists(cache, decode->rule); list++)
        for (int key = decode->first; key < decode->end; key++)
            scores[(size_t)list * cache->capacity + key] = list_score(cache, decode, list, key);
    host_mark(backend, "score");
    return STATUS_OK;
}

// Writes the forced keys among `ranks`, then the best of the rest.
static void write_selection(const KvCache *cache, const Decode *decode, int list, Rank *ranks, int count) {
    const int sequence = list_owner(cache, decode->rule, list).sequence;
    int32_t *indices = decode->indices + (size_t)list * decode->budget;
    int taken = 0;
    ranks_sort(ranks, count);
    for (int forced = 1; forced >= 0; forced--)
        for (int i = 0; i < count && taken < decode->budget; i++)
            if (key_is_forced(cache, decode, sequence, rank_key(ranks[i])) == forced)
                indices[taken++] = rank_key(ranks[i]);
    while (taken < decode->budget) indices[taken++] = -1;
}

Status reference_select_top(Backend *backend, const KvCache *cache, const Decode *decode, const float *scores,
                            Error *error) {
    const int count = decode->end - decode->first;
    Rank *ranks = host_scratch(backend, SCRATCH_RANKS, count * sizeof *ranks, error);
    if (!ranks) return STATUS_BAD_INPUT;
    for (int list = 0; list < decode_lists(cache, decode->rule); list++) {
        for (int key = decode->first; key < decode->end; key++)
            ranks[key - decode->first] = rank_of(scores ? scores[(size_t)list * cache->capacity + key] : 0, key);
        write_selection(cache, decode, list, ranks, count);
    }
    host_mark(backend, "select");
    return decode->output ? reference_attend_listed(backend, cache, decode, NULL, error) : STATUS_OK;
}

Status reference_rerank(Backend *backend, const KvCache *cache, const Decode *decode, const int32_t *candidates,
                        int count, Error *error) {
    Rank *ranks = host_scratch(backend, SCRATCH_RANKS, count * sizeof *ranks, error);
    if (!ranks) return STATUS_BAD_INPUT;
    for (int list = 0; list < decode_lists(cache, decode->rule); list++) {
        int listed = 0;
        for (int i = 0; i < count; i++) {
            const int key = candidates[(size_t)list * count + i];
            if (key >= 0) ranks[listed++] = rank_of(list_score(cache, decode, list, key), key);
        }
        write_selection(cache, decode, list, ranks, listed);
    }
    host_mark(backend, "rerank");
    return decode->output ? reference_attend_listed(backend, cache, decode, NULL, error) : STATUS_OK;
}
