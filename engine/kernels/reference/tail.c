// The reference for binarypc-tail's step, which attends exactly to the best keys and estimates the rest of the softmax
// from the other keys' codes. It follows the stages and the symbols of engine/kernels/tail.h.
#include "engine/kernels/host/tail.h"
#include "engine/base/limits.h"
#include "engine/base/linalg.h"
#include "engine/kernels/host/quantise.h"
#include "engine/kernels/lists.h"
#include "engine/kernels/reference/kernels.h"

// One sequence's step. Its arrays serve one sequence after another.
typedef struct {
    const KvCache *cache;
    const TailIndex *index;
    const Decode *decode;
    int sequence;
    FreeKeys free;
    float unit;
    float *weights;   // [group, bits], quantised
    float *constants; // [group]
    int *products;    // [group, capacity]: weights . code
    float *scores;    // [capacity]
    float *counts;    // [capacity]: how many keys each stands for, in the sample and then in the tail
    Rank *ranks;      // [capacity]
} TailStep;

static void read_query(const TailStep *step, int h, float *q) {
    const KvCache *cache = step->cache;
    const size_t place = query_place(cache, step->decode, step->sequence * cache->group + h);
    dtype_to_float(cache->type, step->decode->q, place, (size_t)cache->dim, q);
}

static void find_weights(TailStep *step) {
    const BinaryIndex *binary = &step->index->binary;
    const size_t dim = (size_t)binary->dim, bits = (size_t)binary->bits, sequence = (size_t)step->sequence;
    const double scale = step->cache->scale;
    for (int h = 0; h < step->cache->group; h++) {
        float q[MOST_DIM], row[MOST_DIM], *weights = step->weights + h * bits;
        read_query(step, h, q);
        double a = 0;
        for (size_t i = 0; i < dim; i++) {
            dtype_to_float(DTYPE_BF16, step->index->error_factor, (sequence * dim + i) * dim, dim, row);
            a += pow(scale * dot_floats(q, row, binary->dim), 2) / 2;
        }
        for (size_t bit = 0; bit < bits - ERROR_BITS; bit++)
            weights[bit] = (float)(scale * dot_floats(q, binary->scan_basis + (sequence * bits + bit) * dim, (int)dim));
        weights[bits - 2] = (float)(TAIL_LOW_BIT_SHARE * a);
        weights[bits - 1] = (float)(TAIL_HIGH_BIT_SHARE * a);
        step->constants[h] =
            (float)(scale * dot_floats(q, binary->center + sequence * dim, binary->dim) + TAIL_CONSTANT_SHARE * a);
    }
    step->unit = quantise_projections(step->weights, step->cache->group * binary->bits);
}

static int *products_of(const TailStep *step, int h) {
    return step->products + (size_t)h * step->cache->capacity;
}

static void multiply_codes(const TailStep *step) {
    const BinaryIndex *binary = &step->index->binary;
    for (int h = 0; h < step->cache->group; h++)
        for (int key = step->free.first; key < step->free.end; key++) {
            int product = 0;
            for (int bit = 0; bit < binary->bits; bit++)
                product +=
                    reference_sign(binary, step->sequence, key, bit) * (int)step->weights[h * binary->bits + bit];
            products_of(step, h)[key] = product;
        }
}

static double estimated_logit(const TailStep *step, int h, int key) {
    return logit_of(1, step->cache->softcap, (double)step->unit * products_of(step, h)[key] + step->constants[h]);
}

static double add_logs(double a, double b) {
    if (a == -INFINITY || b == -INFINITY) return fmax(a, b);
    return fmax(a, b) + log1p(exp(-fabs(a - b)));
}

// The log of the sum of count * exp(z) over the free keys.
static double estimated_log_sum(const TailStep *step, int h) {
    double total = -INFINITY;
    for (int key = step->free.first; key < step->free.end; key++)
        if (step->counts[key] > 0) total = add_logs(total, estimated_logit(step, h, key) + logf(step->counts[key]));
    return total;
}

static void count_sample(const TailStep *step) {
    const TailSample sample = tail_sample(step->free.first, step->free.end);
    memset(step->counts, 0, step->cache->capacity * sizeof *step->counts);
    for (int place = 0; place < sample.sites * TAIL_SITE_KEYS; place++) {
        const int key = sampled_key(&step->free, sample, place);
        if (key >= 0) step->counts[key] = sample.weight;
    }
}

static double estimated_total(const TailStep *step, int h) {
    const Decode *decode = step->decode;
    const int head = step->sequence * step->cache->group + h;
    double total = add_logs(estimated_log_sum(step, h), learned_sink_logit(step->cache, decode, head));
    if (step->free.first > decode->first)
        total = add_logs(total, reference_logit(step->cache, decode, head, decode->first));
    for (int key = MAX(step->free.end, decode->end - TAIL_EXACT_KEYS); key < decode->end; key++)
        total = add_logs(total, reference_logit(step->cache, decode, head, key));
    return total;
}

static void score_keys(const TailStep *step) {
    float differences[MOST_HEADS], largest = -INFINITY;
    for (int h = 0; h < step->cache->group; h++) {
        differences[h] = (float)(step->constants[h] - estimated_total(step, h));
        largest = fmaxf(largest, differences[h]);
    }
    for (int h = 0; h < step->cache->group; h++) {
        const int offset = tail_offset(differences[h] - largest, step->unit, step->index->binary.bits);
        for (int key = step->free.first; key < step->free.end; key++)
            step->scores[key] =
                combine_score(GROUP_MAX, h, step->scores[key], (float)(products_of(step, h)[key] + offset));
    }
}

// Writes the sequence's list, and takes the chosen keys out of the tail.
static void select_keys(const TailStep *step) {
    const FreeKeys *free = &step->free;
    int32_t *indices = step->decode->indices + (size_t)step->sequence * step->decode->budget;
    int taken = list_forced_keys(step->decode, free, indices);
    for (int key = free->first; key < free->end; key++)
        step->ranks[key - free->first] = rank_of(step->scores[key], key);
    ranks_sort(step->ranks, free->end - free->first);
    for (int i = 0; i < free->budget; i++) {
        indices[taken++] = rank_key(step->ranks[i]);
        step->counts[rank_key(step->ranks[i])] = 0;
    }
    while (taken < step->decode->budget) indices[taken++] = -1;
}

static void count_candidates(const TailStep *step) {
    if (step->free.first == step->free.end) return;
    const int threshold = tail_threshold(&step->free, step->scores, step->index->binary.bits);
    for (int key = step->free.first; key < step->free.end; key++)
        if (step->scores[key] >= (float)threshold) step->counts[key] = 1;
}

static void sum_tail(const TailStep *step, int h, const TailTerms *terms) {
    const BinaryIndex *binary = &step->index->binary;
    const size_t head = (size_t)step->sequence * step->cache->group + h, dim = (size_t)step->index->value_dim;
    const double log_mass = estimated_log_sum(step, h);
    double mean_code[MOST_BITS + 1] = {0}, value[MOST_DIM] = {0};
    for (int key = step->free.first; key < step->free.end; key++) {
        if (step->counts[key] == 0) continue;
        const double share = step->counts[key] * exp(estimated_logit(step, h, key) - log_mass);
        for (int bit = 0; bit < binary->bits; bit++)
            mean_code[bit] += share * reference_sign(binary, step->sequence, key, bit);
    }
    mean_code[binary->bits] = 1;
    for (int bit = 0; bit <= binary->bits; bit++) {
        float row[MOST_DIM];
        const size_t first = ((size_t)step->sequence * (binary->bits + 1) + bit) * dim;
        dtype_to_float(DTYPE_BF16, step->index->value_rows, first, dim, row);
        for (size_t d = 0; d < dim; d++) value[d] += mean_code[bit] * row[d];
    }
    terms->log_masses[head] = (float)log_mass;
    for (size_t d = 0; d < dim; d++) terms->values[head * dim + d] = (float)value[d];
}

Status reference_tail_step(Backend *backend, const KvCache *cache, const TailIndex *index, const Decode *decode,
                           Error *error) {
    SCOPED_ARENA(arena);
    const size_t group = (size_t)cache->group, capacity = (size_t)cache->capacity;
    TailStep step = {
        .cache = cache,
        .index = index,
        .decode = decode,
        .weights = ARENA_NEW(&arena, float, group * index->binary.bits),
        .constants = ARENA_NEW(&arena, float, group),
        .products = ARENA_NEW(&arena, int, (group * capacity)),
        .scores = ARENA_NEW(&arena, float, capacity),
        .counts = ARENA_NEW(&arena, float, capacity),
        .ranks = ARENA_NEW(&arena, Rank, capacity),
    };
    TRY(arena_check(&arena, error));
    TailTerms terms;
    TRY(tail_step_begin(backend, cache, index, decode, &terms, error));
    for (; step.sequence < cache->sequences; step.sequence++) {
        step.free = find_free_keys(index, decode, step.sequence);
        find_weights(&step);
        multiply_codes(&step);
        count_sample(&step);
        score_keys(&step);
        count_candidates(&step);
        select_keys(&step);
        for (int h = 0; h < cache->group; h++) sum_tail(&step, h, &terms);
    }
    host_mark(backend, "scan");
    return tail_step_finish(backend, cache, decode, &terms, error);
}
