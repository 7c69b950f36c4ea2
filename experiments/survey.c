#include "experiments/survey.h"

#include <math.h>
#include <omp.h>
#include <stdlib.h>

#include "engine/base/numbers.h"

enum { MOST_QUERIES = 64 };
static const double MOST_MASS = 0.95, MOST_PRODUCTS = 4e9;

// One query of one head.
typedef struct {
    float sink_logit;        // minus infinity for none
    size_t query, first_key; // rows of q and of k
    int count;               // of visible keys
    float *shares;           // of the attention, for each of them
} Row;

static void attend(const AttentionLayer *layer, const Row *row) {
    const int dim = layer->dim;
    float query[MOST_DIM], key[MOST_DIM], highest = row->sink_logit;
    dtype_to_float(layer->type, layer->q, row->query * dim, dim, query);
    for (int j = 0; j < row->count; j++) {
        dtype_to_float(layer->type, layer->k, (row->first_key + j) * dim, dim, key);
        float logit = 0;
#pragma omp simd reduction(+ : logit)
        for (int i = 0; i < dim; i++) logit += query[i] * key[i];
        logit *= layer->scale;
        row->shares[j] = layer->softcap > 0 ? layer->softcap * tanhf(logit / layer->softcap) : logit;
        highest = MAX(highest, row->shares[j]);
    }
    double sum = expf(row->sink_logit - highest);
    for (int j = 0; j < row->count; j++) sum += row->shares[j] = expf(row->shares[j] - highest);
    for (int j = 0; j < row->count; j++) row->shares[j] = (float)(row->shares[j] / sum);
}

static void compare_output(const AttentionLayer *layer, const Row *row, double *distance, double *size) {
    const int dim = layer->value_dim;
    double output[MOST_DIM] = {0};
    float value[MOST_DIM];
    for (int j = 0; j < row->count; j++) {
        dtype_to_float(layer->type, layer->v, (row->first_key + j) * dim, dim, value);
#pragma omp simd
        for (int i = 0; i < dim; i++) output[i] += row->shares[j] * value[i];
    }
    for (int i = 0; i < dim; i++) {
        const double difference = output[i] - layer->output[row->query * dim + i];
        *distance += difference * difference;
        *size += output[i] * output[i];
    }
}

static int by_falling_share(const void *a, const void *b) {
    return (*(const float *)a < *(const float *)b) - (*(const float *)a > *(const float *)b);
}

// A key whose share is below an even split of the mass that may be left out cannot be needed. Dropping those keys
// leaves few to sort.
static int count_for_most_mass(const Row *row) {
    int kept = 0, count = 0;
    double total = 0; // below 1 by what a sink takes
    for (int j = 0; j < row->count; j++) total += row->shares[j];
    for (int j = 0; j < row->count; j++)
        if (row->shares[j] >= total * (1 - MOST_MASS) / row->count) row->shares[kept++] = row->shares[j];
    qsort(row->shares, kept, sizeof(float), by_falling_share);
    for (double mass = 0; count < kept && mass < total * MOST_MASS; count++) mass += row->shares[count];
    return count;
}

Status survey_attention(const AttentionLayer *layer, Survey *survey, Error *error) {
    SCOPED_ARENA(arena);
    float *shares = ARENA_NEW(&arena, float, (size_t)omp_get_max_threads() * layer->keys);
    TRY(arena_check(&arena, error));
    const int heads = layer->batch * layer->heads, group = layer->heads / layer->kv_heads;
    const double affordable = MOST_PRODUCTS / ((double)heads * layer->keys * layer->dim);
    const int queries = (int)MAX(1, MIN(affordable, MIN(MOST_QUERIES, layer->queries)));
    const bool compares = layer->output && layer->v;
    double keys = 0, distance = 0, size = 0;
#pragma omp parallel for reduction(+ : keys, distance, size)
    for (int item = 0; item < heads * queries; item++) {
        const int head = item / queries, query = layer->queries - 1 - item % queries;
        const int end = layer->positions[query] + 1,
                  padding = layer->first_keys ? layer->first_keys[head / layer->heads] : 0;
        const int first = layer->window ? MAX(padding, end - layer->window) : padding;
        const Row row = {.sink_logit = layer->sink_logits ? layer->sink_logits[head % layer->heads] : -INFINITY,
                         .query = (size_t)head * layer->queries + query,
                         .first_key = (size_t)(head / group) * layer->keys + first,
                         .count = end - first,
                         .shares = shares + (size_t)omp_get_thread_num() * layer->keys};
        attend(layer, &row);
        if (compares) compare_output(layer, &row, &distance, &size);
        keys += count_for_most_mass(&row);
    }
    *survey = (Survey){.keys_for_most_mass = keys / heads / queries,
                       .output_error = compares ? sqrt(distance / MAX(size, 1e-300)) : NAN};
    return STATUS_OK;
}

double survey_positive_heads(const IndexerLayer *layer) {
    const int64_t rows = (int64_t)layer->batch * layer->queries;
    int64_t positive = 0;
    for (int64_t i = 0; i < rows * layer->heads; i++) positive += layer->weights[i] > 0;
    return (double)positive / (double)rows;
}
