// One decode step of binarypc-tail on the CPU. It attends exactly to the best keys, and estimates the rest of the
// softmax (the tail) from the other keys' codes. engine/kernels/tail.h gives the stages and their symbols.
//
// The scan of all codes keeps only the largest score among a group's heads. The sample and the tail need each head's
// own estimates, so their keys' codes are copied into separate blocks and scanned once for each head.
#include <omp.h>

#include "engine/base/linalg.h"
#include "engine/kernels/cpu/kernels.h"
#include "engine/kernels/host/quantise.h"
#include "engine/kernels/host/select.h"
#include "engine/kernels/host/tail.h"

enum { BATCH_KEYS = 512, SAMPLE_KEYS = TAIL_SITES * TAIL_SITE_KEYS, BATCH_HEADS = 8 };

typedef struct {
    const Primitives *math;
    const KvCache *cache;
    const TailIndex *index;
    const Decode *decode;
    ScanQuery *queries; // [heads]
    float *weights;     // [heads, bits]
    float *constants;   // [heads]
    float *units;       // [sequences]
    float *scores;      // [sequences, pitch]
    size_t pitch;
    TailTerms terms;
} CpuTailStep;

// Some keys of a sequence. The first `whole` of them count once each, and the others count `weight` times.
typedef struct {
    int sequence;
    const int32_t *keys;
    int count, whole;
    float weight;
} CountedKeys;

// Running sums over such keys for a few heads. With z for a key's estimated logit and h for its code, `masses` holds
// the sum of count * exp(z - top), and `codes` the sum of count * exp(z - top) * h.
typedef struct {
    int first_head, heads; // within the group
    float tops[BATCH_HEADS], masses[BATCH_HEADS];
    float codes[BATCH_HEADS * MOST_BITS]; // [heads, bits rounded up to whole bytes]
} CodeSums;

// The four signs that each value of half a byte of a code stands for.
#define SIGNS_1(...)                                                                                                   \
    {1, __VA_ARGS__}, {                                                                                                \
        -1, __VA_ARGS__                                                                                                \
    }
#define SIGNS_2(...) SIGNS_1(1, __VA_ARGS__), SIGNS_1(-1, __VA_ARGS__)
#define SIGNS_3(...) SIGNS_2(1, __VA_ARGS__), SIGNS_2(-1, __VA_ARGS__)
static const float NIBBLE_SIGNS[16][4] = {SIGNS_3(1), SIGNS_3(-1)};

static void read_query(const CpuTailStep *job, int head, float *q) {
    const KvCache *cache = job->cache;
    job->math->widen(cache->type, job->decode->q, query_place(cache, job->decode, head), (size_t)cache->dim, q);
}

// Half the variance of the unscaled logit of a key with the mean error.
static float half_variance(const CpuTailStep *job, size_t sequence, const float *q) {
    _Alignas(64) float tile[TILE_FLOATS], products[MOST_DIM];
    const int dim = job->cache->dim, rows = tile_rows(dim);
    for (int start = 0; start < dim; start += rows) {
        const int count = MIN(rows, dim - start);
        job->math->widen(DTYPE_BF16, job->index->error_factor, (sequence * dim + start) * dim, (size_t)count * dim,
                         tile);
        job->math->multiply(q, 1, tile, count, dim, products + start, 0);
    }
    return (float)dot_floats(products, products, dim) / 2;
}

static void find_weights(const CpuTailStep *job, int sequence) {
    const BinaryIndex *binary = &job->index->binary;
    const int bits = binary->bits, dim = binary->dim, group = job->cache->group, first_head = sequence * group;
    const float scale = job->cache->scale;
    for (int head = first_head; head < first_head + group; head++) {
        float q[MOST_DIM], *weights = job->weights + (size_t)head * bits;
        read_query(job, head, q);
        job->math->multiply(q, 1, binary->scan_basis + (size_t)sequence * bits * dim, bits, dim, weights, 0);
        for (int bit = 0; bit < bits; bit++) weights[bit] *= scale;
        const float a = scale * scale * half_variance(job, (size_t)sequence, q);
        weights[bits - 2] = TAIL_LOW_BIT_SHARE * a;
        weights[bits - 1] = TAIL_HIGH_BIT_SHARE * a;
        job->constants[head] =
            scale * (float)dot_floats(q, binary->center + (size_t)sequence * dim, dim) + TAIL_CONSTANT_SHARE * a;
    }
    job->units[sequence] = quantise_projections(job->weights + (size_t)first_head * bits, group * bits);
    for (int head = first_head; head < first_head + group; head++)
        prepare_scan_query(job->weights + (size_t)head * bits, bits, SCAN_FAST, &job->queries[head]);
}

// Copies the keys' codes into blocks. The last key is repeated to fill the last block.
static void gather_codes(const BinaryIndex *binary, int sequence, const int32_t *keys, int count, uint8_t *blocks) {
    const int bytes = CEIL_DIV(binary->bits, 8);
    for (int i = 0; i < ROUND_UP(count, CODE_BLOCK); i++) {
        const uint8_t *code = first_code_byte(binary, sequence, keys[MIN(i, count - 1)]);
        uint8_t *to = blocks + i / CODE_BLOCK * bytes * CODE_BLOCK + i % CODE_BLOCK;
        for (int byte = 0; byte < bytes; byte++) to[byte * CODE_BLOCK] = code[byte * CODE_BLOCK];
    }
}

// Writes a head's estimated logits of `count` gathered keys, and returns the largest.
static float estimate_logits(const CpuTailStep *job, int head, const uint8_t *blocks, int count, float *logits) {
    ScanQuery query = job->queries[head];
    query.offset = 0;
    const ScanQueries one = {.count = 1, .bytes = CEIL_DIV(job->index->binary.bits, 8), .queries = &query};
    job->math->scan_tables(&one, blocks, CEIL_DIV(count, CODE_BLOCK), logits);
    const float unit = job->units[head / job->cache->group], constant = job->constants[head];
    const float softcap = job->cache->softcap;
    float top = -INFINITY;
#pragma omp simd
    for (int i = 0; i < count; i++) logits[i] = unit * logits[i] + constant;
    for (int i = 0; softcap > 0 && i < count; i++) logits[i] = softcap * tanhf(logits[i] / softcap);
#pragma omp simd reduction(max : top)
    for (int i = 0; i < count; i++) top = MAX(top, logits[i]);
    return top;
}

// Adds `shares` [heads, BATCH_KEYS] times the gathered keys' signs to the sums.
static void add_codes(const CpuTailStep *job, const uint8_t *blocks, int count, const float *shares, CodeSums *sums) {
    _Alignas(64) float signs[CODE_BLOCK * MOST_BITS];
    const int bytes = CEIL_DIV(job->index->binary.bits, 8);
    for (int start = 0; start < count; start += CODE_BLOCK, blocks += bytes * CODE_BLOCK) {
        const int keys = MIN(CODE_BLOCK, count - start);
        for (int i = 0; i < keys; i++)
            for (int byte = 0; byte < bytes; byte++) {
                const uint8_t value = blocks[byte * CODE_BLOCK + i];
                memcpy(signs + 8 * (i * bytes + byte), NIBBLE_SIGNS[value % 16], sizeof *NIBBLE_SIGNS);
                memcpy(signs + 8 * (i * bytes + byte) + 4, NIBBLE_SIGNS[value / 16], sizeof *NIBBLE_SIGNS);
            }
        job->math->accumulate(shares + start, BATCH_KEYS, signs, keys, 8 * bytes, sums->codes, sums->heads);
    }
}

// Sums over the keys for the heads from `first_head` of the group on, as many as fit.
static void sum_keys(const CpuTailStep *job, const CountedKeys *counted, int first_head, bool with_codes,
                     CodeSums *sums) {
    _Alignas(64) uint8_t blocks[BATCH_KEYS * MOST_BITS / 8] = {0};
    _Alignas(64) float shares[BATCH_HEADS * BATCH_KEYS];
    const int width = ROUND_UP(job->index->binary.bits, 8), group = job->cache->group;
    *sums = (CodeSums){.first_head = first_head, .heads = MIN(BATCH_HEADS, group - first_head)};
    for (int start = 0, count = 0; start < counted->count; start += count) {
        const bool is_whole = start < counted->whole;
        const float log_weight = is_whole ? 0 : logf(counted->weight);
        count = MIN(BATCH_KEYS, (is_whole ? counted->whole : counted->count) - start);
        gather_codes(&job->index->binary, counted->sequence, counted->keys + start, count, blocks);
        for (int h = 0; h < sums->heads; h++) {
            float *own = shares + h * BATCH_KEYS;
            const float top = estimate_logits(job, counted->sequence * group + first_head + h, blocks, count, own);
            if (start == 0 || top > sums->tops[h]) {
                const float shrinking = start == 0 ? 0 : expf(sums->tops[h] - top);
                for (int bit = 0; bit < width; bit++) sums->codes[h * width + bit] *= shrinking;
                sums->masses[h] *= shrinking;
                sums->tops[h] = top;
            }
            sums->masses[h] += job->math->exponentiate(own, count, sums->tops[h] - log_weight);
        }
        if (with_codes) add_codes(job, blocks, count, shares, sums);
    }
}

// Estimates the log of the head's softmax denominator (L in tail.h), given the log of the sample's part of it.
static float estimate_total(const CpuTailStep *job, const FreeKeys *free, int head, float log_estimate) {
    const KvCache *cache = job->cache;
    const Decode *decode = job->decode;
    float q[MOST_DIM], row[MOST_DIM],
        logits[TAIL_EXACT_KEYS + 3] = {log_estimate, learned_sink_logit(cache, decode, head)};
    int32_t keys[TAIL_EXACT_KEYS + 1];
    int count = 0;
    if (free->first > decode->first) keys[count++] = decode->first;
    for (int key = MAX(free->end, decode->end - TAIL_EXACT_KEYS); key < decode->end; key++) keys[count++] = key;
    read_query(job, head, q);
    float top = fmaxf(logits[0], logits[1]), sum = 0;
    for (int i = 0; i < count; i++) {
        widen_rows(job->math, cache, false, head / cache->group, NULL, keys[i], 1, 0, row);
        logits[2 + i] = (float)logit_of(cache->scale, cache->softcap, dot_floats(q, row, cache->dim));
        top = fmaxf(top, logits[2 + i]);
    }
    for (int i = 0; i < 2 + count; i++) sum += expf(logits[i] - top);
    return top + logf(sum);
}

static void find_offsets(const CpuTailStep *job, int sequence) {
    const FreeKeys free = find_free_keys(job->index, job->decode, sequence);
    const TailSample sample = tail_sample(free.first, free.end);
    const int group = job->cache->group;
    int32_t keys[SAMPLE_KEYS];
    CountedKeys sampled = {.sequence = sequence, .keys = keys, .weight = sample.weight};
    for (int place = 0; place < sample.sites * TAIL_SITE_KEYS; place++) {
        keys[sampled.count] = sampled_key(&free, sample, place);
        sampled.count += keys[sampled.count] >= 0;
    }
    float differences[MOST_HEADS], largest = -INFINITY;
    CodeSums sums;
    for (int h = 0; h < group; h++) {
        const int head = sequence * group + h, own = h % BATCH_HEADS;
        if (own == 0) sum_keys(job, &sampled, h, false, &sums);
        differences[h] =
            job->constants[head] - estimate_total(job, &free, head, sums.tops[own] + logf(sums.masses[own]));
        largest = fmaxf(largest, differences[h]);
    }
    for (int h = 0; h < group; h++)
        job->queries[sequence * group + h].offset =
            tail_offset(differences[h] - largest, job->units[sequence], job->index->binary.bits);
}

// Writes the sequence's list, and then the keys of its tail into `keys`. Both `ranks` and `keys` hold a key for each of
// the cache's places.
static CountedKeys select_keys(const CpuTailStep *job, int sequence, Rank *ranks, int32_t *keys) {
    const Decode *decode = job->decode;
    const FreeKeys free = find_free_keys(job->index, decode, sequence);
    const TailSample sample = tail_sample(free.first, free.end);
    float *scores = job->scores + sequence * job->pitch;
    int32_t *indices = decode->indices + (size_t)sequence * decode->budget;
    const int forced = list_forced_keys(decode, &free, indices);
    const ScoreRange range = {.scores = scores, .first = free.first, .end = free.end};
    const int taken = forced + select_best(job->math, &range, free.budget, ranks, indices + forced);
    for (int i = taken; i < decode->budget; i++) indices[i] = -1;

    CountedKeys tail = {.sequence = sequence, .keys = keys, .weight = sample.weight};
    if (free.budget == free.end - free.first) return tail;
    const float threshold = (float)tail_threshold(&free, scores, job->index->binary.bits);
    for (int i = forced; i < taken; i++) scores[indices[i]] = -INFINITY;
    tail.whole = job->math->collect(scores, free.first, free.end, threshold, ranks);
    for (; tail.count < tail.whole; tail.count++) keys[tail.count] = rank_key(ranks[tail.count]);
    for (int place = 0; place < sample.sites * TAIL_SITE_KEYS; place++) {
        const int key = sampled_key(&free, sample, place);
        if (key >= 0 && scores[key] < threshold && scores[key] > -INFINITY) keys[tail.count++] = key;
    }
    return tail;
}

// Turns the sums into the heads' terms of the softmax.
static void write_terms(const CpuTailStep *job, int sequence, CodeSums *sums) {
    _Alignas(64) float tile[TILE_FLOATS];
    const int bits = job->index->binary.bits, width = ROUND_UP(bits, 8), dim = job->index->value_dim;
    const size_t first_head = (size_t)sequence * job->cache->group + sums->first_head;
    const uint16_t *rows = job->index->value_rows + (size_t)sequence * (bits + 1) * dim;
    float *values = job->terms.values + first_head * dim;
    for (int h = 0; h < sums->heads; h++) {
        job->terms.log_masses[first_head + h] = sums->tops[h] + logf(sums->masses[h]);
        for (int bit = 0; bit < bits; bit++) sums->codes[h * width + bit] /= sums->masses[h];
        job->math->widen(DTYPE_BF16, rows, (size_t)bits * dim, (size_t)dim, values + h * dim);
    }
    for (int start = 0; start < bits; start += tile_rows(dim)) {
        const int count = MIN(tile_rows(dim), bits - start);
        job->math->widen(DTYPE_BF16, rows, (size_t)start * dim, (size_t)count * dim, tile);
        job->math->accumulate(sums->codes + start, width, tile, count, dim, values, sums->heads);
    }
}

static Status allocate(Backend *backend, CpuTailStep *job, Error *error) {
    const size_t sequences = (size_t)job->cache->sequences, heads = sequences * job->cache->group;
    const size_t floats = heads * (job->index->binary.bits + 1) + sequences;
    job->pitch = code_blocks(job->cache->capacity) * CODE_BLOCK;
    job->scores = host_scratch(backend, SCRATCH_SCORES, sequences * job->pitch * sizeof(float), error);
    job->queries = host_scratch(backend, SCRATCH_TABLES, heads * sizeof(ScanQuery) + floats * sizeof(float), error);
    if (!job->scores || !job->queries) return STATUS_BAD_INPUT;
    job->weights = (void *)(job->queries + heads);
    job->constants = job->weights + heads * job->index->binary.bits;
    job->units = job->constants + heads;
    return STATUS_OK;
}

Status cpu_tail_step(Backend *backend, const KvCache *cache, const TailIndex *index, const Decode *decode,
                     Error *error) {
    CpuTailStep job = {.math = host_of(backend)->math, .cache = cache, .index = index, .decode = decode};
    TRY(tail_step_begin(backend, cache, index, decode, &job.terms, error));
    TRY(allocate(backend, &job, error));
#pragma omp parallel for if (cache->sequences > 1)
    for (int sequence = 0; sequence < cache->sequences; sequence++) {
        find_weights(&job, sequence);
        find_offsets(&job, sequence);
    }
    host_mark(backend, "project");
    scan_visible_codes(backend, cache, &index->binary, decode, SCAN_FAST, job.queries, job.scores);

    // The static schedule gives sequence i to thread i first, so threads past the last sequence need no scratch memory.
    const size_t capacity = (size_t)cache->capacity, places = MIN(cache->sequences, omp_get_max_threads()) * capacity;
    Rank *ranks = host_scratch(backend, SCRATCH_RANKS, places * (sizeof(Rank) + sizeof(int32_t)), error);
    if (!ranks) return STATUS_BAD_INPUT;
    int32_t *keys = (int32_t *)(ranks + places);
#pragma omp parallel for schedule(static, 1) if (cache->sequences > 1)
    for (int sequence = 0; sequence < cache->sequences; sequence++) {
        const size_t own = omp_get_thread_num() * capacity;
        const CountedKeys tail = select_keys(&job, sequence, ranks + own, keys + own);
        for (int h = 0; h < cache->group; h += BATCH_HEADS) {
            CodeSums sums;
            sum_keys(&job, &tail, h, true, &sums);
            write_terms(&job, sequence, &sums);
        }
    }
    host_mark(backend, "select");
    return tail_step_finish(backend, cache, decode, &job.terms, error);
}
