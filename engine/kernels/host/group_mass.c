// Scores keys under GROUP_MASS: a key's score is the sum of its softmax probabilities over the query heads of its
// sequence.
#include "engine/kernels/host/group_mass.h"

#include "engine/kernels/host/host.h"
#include "engine/kernels/lists.h"

// Adds a head's softmax to `sums`, and overwrites its `scores`. A NaN is left out of the denominator, so that it
// affects only its own key.
static void add_softmax(const KvCache *cache, const Decode *decode, int head, float *scores, float *sums) {
    const float sink = learned_sink_logit(cache, decode, head);
    float top = sink;
    for (int key = decode->first; key < decode->end; key++) {
        scores[key] = (float)logit_of(cache->scale, cache->softcap, scores[key]);
        if (scores[key] > top) top = scores[key];
    }
    double total = expf(sink - top);
    for (int key = decode->first; key < decode->end; key++) {
        scores[key] = expf(scores[key] - top);
        if (!isnan(scores[key])) total += scores[key];
    }
    for (int key = decode->first; key < decode->end; key++) sums[key] += scores[key] / (float)total;
}

Status host_score_by_mass(Backend *backend, const KvCache *cache, const Decode *decode, float *scores, Error *error) {
    const size_t pitch = (size_t)cache->capacity, heads = (size_t)cache->sequences * cache->group;
    float *of_heads = host_scratch(backend, SCRATCH_HEAD_SCORES, heads * pitch * sizeof(float), error);
    if (!of_heads) return STATUS_BAD_INPUT;
    Decode by_head = *decode;
    by_head.rule = GROUP_HEAD;
    TRY(backend->attention->score_keys(backend, cache, &by_head, of_heads, error));
#pragma omp parallel for if (cache->sequences > 1)
    for (int sequence = 0; sequence < cache->sequences; sequence++) {
        float *sums = scores + sequence * pitch;
        for (int key = decode->first; key < decode->end; key++) sums[key] = 0;
        for (int head = sequence * cache->group; head < (sequence + 1) * cache->group; head++)
            add_softmax(cache, decode, head, of_heads + head * pitch, sums);
    }
    host_mark(backend, "score");
    return STATUS_OK;
}
