// Attention for one decode step on the CPU, over all visible keys or over a list of chosen ones.
//
// The keys are cut into parts, which threads take independently. With l for a key's logit and v for its value, a part
// yields its largest logit m, the sum s of exp(l - m), and the sum o of exp(l - m) v. A second pass joins each head's
// parts. With top for the largest m,
//
//     output = sum_parts exp(m - top) o / sum_parts exp(m - top) s.
#include <float.h>

#include "engine/kernels/cpu/kernels.h"

enum { DENSE_PART = 1024, LISTED_PART = 256, PART_HEADS = 8, ROWS_AHEAD = 12, CACHE_LINE = 64 };

typedef struct {
    const Primitives *math;
    const KvCache *cache;
    const Decode *decode;
    bool listed;
    const float *bias;
    int lists, parts;
    float *tops, *sums; // [lists, parts, heads of a list]
    float *outputs;     // the same by value_dim
} Attention;

typedef struct {
    int sequence, count;
    int first;           // if `keys` is NULL
    const int32_t *keys; // without any -1
    const float *bias;
} Part;

void widen_rows(const Primitives *math, const KvCache *cache, bool values, int sequence, const int32_t *keys, int first,
                int count, int listed, float *tile) {
    const char *rows = values ? cache->v : cache->k;
    const Strides *strides = values ? &cache->v_strides : &cache->k_strides;
    const size_t dim = (size_t)(values ? cache->value_dim : cache->dim), size = dtype_size(cache->type);
    if (!keys && !cache->page_table && (size_t)strides->token == dim) {
        math->widen(cache->type, rows, row_place(cache, strides, sequence, first), count * dim, tile);
        return;
    }
    for (int i = 0; i < count; i++) {
        if (keys && i + ROWS_AHEAD < count + listed) {
            const char *row = rows + row_place(cache, strides, sequence, keys[i + ROWS_AHEAD]) * size;
            for (size_t offset = 0; offset < dim * size; offset += CACHE_LINE) __builtin_prefetch(row + offset);
        }
        math->widen(cache->type, rows, row_place(cache, strides, sequence, keys ? keys[i] : first + i), dim,
                    tile + i * dim);
    }
}

static void gather_tile(const Attention *job, const Part *part, bool values, int start, int count, float *tile) {
    widen_rows(job->math, job->cache, values, part->sequence, part->keys ? part->keys + start : NULL,
               part->first + start, count, part->count - start - count, tile);
}

// Turns products into logits and returns the largest.
static float finish_logits(const KvCache *cache, const Part *part, float *logits) {
    const float scale = cache->scale;
    float top = -INFINITY;
#pragma omp simd
    for (int i = 0; i < part->count; i++) logits[i] *= scale;
    for (int i = 0; cache->softcap > 0 && i < part->count; i++)
        logits[i] = cache->softcap * tanhf(logits[i] / cache->softcap);
    for (int i = 0; part->bias && i < part->count; i++) logits[i] += part->bias[i];
#pragma omp simd reduction(max : top)
    for (int i = 0; i < part->count; i++) top = MAX(top, logits[i]);
    return top;
}

static void attend_part(const Attention *job, const Part *part, int first_head, int heads, size_t slot) {
    const KvCache *cache = job->cache;
    const int dim = cache->dim, value_dim = cache->value_dim, rows = tile_rows(MAX(dim, value_dim));
    _Alignas(CACHE_LINE) float q[PART_HEADS * MOST_DIM], tile[TILE_FLOATS], logits[PART_HEADS * DENSE_PART];
    job->math->widen(cache->type, job->decode->q, query_place(cache, job->decode, first_head), (size_t)heads * dim, q);
    for (int start = 0; start < part->count; start += rows) {
        const int count = MIN(rows, part->count - start);
        gather_tile(job, part, false, start, count, tile);
        job->math->multiply(q, heads, tile, count, dim, logits + start, DENSE_PART);
    }
    for (int h = 0; h < heads; h++) {
        const float top = job->tops[slot + h] = finish_logits(cache, part, logits + h * DENSE_PART);
        job->sums[slot + h] = job->math->exponentiate(logits + h * DENSE_PART, part->count, top > -INFINITY ? top : 0);
    }
    float *output = memset(job->outputs + slot * value_dim, 0, (size_t)heads * value_dim * sizeof *output);
    for (int start = 0; start < part->count; start += rows) {
        const int count = MIN(rows, part->count - start);
        gather_tile(job, part, true, start, count, tile);
        job->math->accumulate(logits + start, DENSE_PART, tile, count, value_dim, output, heads);
    }
}

static ListOwner owner_of(const Attention *job, int list) {
    return list_owner(job->cache, job->listed ? job->decode->rule : GROUP_MAX, list);
}

static void attend_task(const Attention *job, int task) {
    const Decode *decode = job->decode;
    const int list = task / job->parts, number = task % job->parts;
    const ListOwner owner = owner_of(job, list);
    int32_t keys[LISTED_PART];
    float bias[LISTED_PART];
    Part part = {.sequence = owner.sequence};
    if (job->listed) {
        part.keys = keys;
        part.bias = job->bias ? bias : NULL;
        for (int i = number * LISTED_PART; i < MIN((number + 1) * LISTED_PART, decode->budget); i++) {
            const size_t place = (size_t)list * decode->budget + i;
            keys[part.count] = decode->indices[place];
            bias[part.count] = job->bias ? job->bias[place] : 0;
            part.count += decode->indices[place] >= 0;
        }
    } else {
        part.first = decode->first + number * DENSE_PART;
        part.count = MIN(DENSE_PART, decode->end - part.first);
    }
    for (int h = 0; h < owner.heads; h += PART_HEADS)
        attend_part(job, &part, owner.first_head + h, MIN(PART_HEADS, owner.heads - h), (size_t)task * owner.heads + h);
}

// A NaN logit makes its part's sum NaN, and through that every output of the head.
static void combine_parts(const Attention *job, int head) {
    const Decode *decode = job->decode;
    const size_t dim = (size_t)job->cache->value_dim, heads = (size_t)owner_of(job, 0).heads;
    const size_t first = head / heads * job->parts * heads + head % heads, end = first + job->parts * heads;
    const float sink = sink_logit(job->cache, decode, head);
    float top = -FLT_MAX, output[MOST_DIM];
    for (size_t slot = first; slot < end; slot += heads) top = fmaxf(top, job->tops[slot]);
    top = fmaxf(top, sink);
    double total = exp((double)sink - top);
    for (size_t slot = first; slot < end; slot += heads) total += job->sums[slot] * exp((double)job->tops[slot] - top);
    memset(output, 0, dim * sizeof *output);
    for (size_t slot = first; total != 0 && slot < end; slot += heads) {
        const float weight = (float)(exp((double)job->tops[slot] - top) / total);
        job->math->accumulate(&weight, 0, job->outputs + slot * dim, 1, (int)dim, output, 1);
    }
    dtype_from_float(decode->output_type, output, dim, decode->output, head * dim);
    if (decode->log_sums) decode->log_sums[head] = (float)(top + log(total));
}

static Status attend(Backend *backend, Attention *job, Error *error) {
    const int heads = job->cache->sequences * job->cache->group, tasks = job->lists * job->parts;
    const size_t slots = (size_t)heads * job->parts;
    job->math = host_of(backend)->math;
    job->outputs = host_scratch(backend, SCRATCH_PARTS, slots * (job->cache->value_dim + 2) * sizeof(float), error);
    if (!job->outputs) return STATUS_BAD_INPUT;
    job->tops = job->outputs + slots * job->cache->value_dim;
    job->sums = job->tops + slots;
#pragma omp parallel for schedule(dynamic) if (tasks > 2)
    for (int task = 0; task < tasks; task++) attend_task(job, task);
#pragma omp parallel for if (slots > 2048)
    for (int head = 0; head < heads; head++) combine_parts(job, head);
    host_mark(backend, "attend");
    return STATUS_OK;
}

Status cpu_attend_dense(Backend *backend, const KvCache *cache, const Decode *decode, Error *error) {
    Attention job = {.cache = cache,
                     .decode = decode,
                     .lists = cache->sequences,
                     .parts = CEIL_DIV(decode->end - decode->first, DENSE_PART)};
    return attend(backend, &job, error);
}

Status cpu_attend_listed(Backend *backend, const KvCache *cache, const Decode *decode, const float *bias,
                         Error *error) {
    Attention job = {
        .cache = cache,
        .decode = decode,
        .listed = true,
        .bias = bias,
        .lists = decode_lists(cache, decode->rule),
        .parts = CEIL_DIV(decode->budget, LISTED_PART),
    };
    return attend(backend, &job, error);
}
