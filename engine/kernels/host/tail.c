// The stages of binarypc-tail's step that both host back ends share: finding the forced keys and the tail's threshold,
// storing the queries, and merging the tail's estimate into the exact output. engine/kernels/tail.h describes the step.
#include "engine/kernels/host/tail.h"

#include "engine/kernels/host/host.h"
#include "engine/kernels/host/rows.h"
#include "engine/kernels/lists.h"

FreeKeys find_free_keys(const TailIndex *index, const Decode *decode, int sequence) {
    const Budget budget = {.keys = decode->budget, .sink = decode->sink, .recent = decode->recent};
    const int recent = tail_recent(budget, decode->end, index->fitted[sequence], index->most_recent[sequence]);
    FreeKeys free = {.first = MIN(decode->first + decode->sink, decode->end)};
    free.end = MAX(decode->end - recent, free.first);
    free.budget = MIN(decode->budget - decode->sink - recent, free.end - free.first);
    return free;
}

int list_forced_keys(const Decode *decode, const FreeKeys *free, int32_t *indices) {
    int count = 0;
    for (int key = decode->first; key < free->first; key++) indices[count++] = key;
    for (int key = free->end; key < decode->end; key++) indices[count++] = key;
    return count;
}

int tail_threshold(const FreeKeys *free, const float *scores, int bits) {
    const TailSample sample = tail_sample(free->first, free->end);
    const int rank = tail_rank(free->budget, free->end - free->first);
    double sum = 0;
    for (int part = 0; part < TAIL_PARTS; part++) {
        Rank ranks[TAIL_PART_KEYS];
        for (int i = 0; i < TAIL_PART_KEYS; i++) {
            const int site = i / TAIL_SITE_KEYS * TAIL_PARTS + part;
            const int key = sampled_key(free, sample, site * TAIL_SITE_KEYS + i % TAIL_SITE_KEYS);
            ranks[i] = rank_of(key < 0 ? -127.0F * (float)bits : scores[key], i);
        }
        ranks_keep_best(ranks, TAIL_PART_KEYS, rank);
        sum += rank_score(ranks[rank - 1]);
    }
    return (int)floor(sum / TAIL_PARTS);
}

Status tail_step_begin(Backend *backend, const KvCache *cache, const TailIndex *index, const Decode *decode,
                       TailTerms *terms, Error *error) {
    const size_t heads = (size_t)cache->sequences * cache->group, dim = (size_t)cache->dim;
    const size_t place = (size_t)((decode->end - 1) % index->query_ring);
    for (size_t head = 0; head < heads; head++)
        dtype_to_float(cache->type, decode->q, query_place(cache, decode, (int)head), dim,
                       index->queries + (head * index->query_ring + place) * dim);

    // The second half of this memory is for tail_step_finish.
    const size_t floats = heads * (cache->value_dim + 1);
    terms->log_masses = host_scratch(backend, SCRATCH_TAIL, 2 * floats * sizeof(float), error);
    if (!terms->log_masses) return STATUS_BAD_INPUT;
    terms->values = terms->log_masses + heads;
    return host_encode_new_keys(backend, cache, &index->binary, decode, error);
}

Status tail_step_finish(Backend *backend, const KvCache *cache, const Decode *decode, const TailTerms *terms,
                        Error *error) {
    const size_t heads = (size_t)cache->sequences * cache->group, dim = (size_t)cache->value_dim;
    Decode exact = *decode;
    exact.log_sums = terms->values + heads * dim;
    exact.output = exact.log_sums + heads;
    exact.output_type = DTYPE_F32;
    TRY(backend->attention->attend_listed(backend, cache, &exact, NULL, error));
    for (size_t head = 0; head < heads; head++) {
        float *output = (float *)exact.output + head * dim;
        double log_sum = exact.log_sums[head];
        const double log_mass = terms->log_masses[head];
        if (log_mass != -INFINITY) {
            log_sum = fmax(log_sum, log_mass) + log1p(exp(-fabs(log_sum - log_mass)));
            const float share = (float)exp(log_mass - log_sum);
            for (size_t d = 0; d < dim; d++) output[d] += share * (terms->values[head * dim + d] - output[d]);
        }
        dtype_from_float(decode->output_type, output, dim, decode->output, head * dim);
        if (decode->log_sums) decode->log_sums[head] = (float)log_sum;
    }
    return STATUS_OK;
}
