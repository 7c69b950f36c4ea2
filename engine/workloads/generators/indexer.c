// gen:indexer. With m a unit direction and s_i ~ i^-decay of unit norm:
//
//   key    = m + s * noise
//   query  = kinship * (the head's fixed direction) + sqrt(1 - kinship^2) * noise, moved along m until its mean
//            activation is the head's own number of standard deviations
//   weight = +-exp(weight-spread * the head's draw + 0.2 * noise)
//
// Rows are stored as e4m3 with a scale each; the weights absorb the queries' scales.
#include <string.h>

#include "engine/base/noise.h"
#include "engine/base/numbers.h"
#include "engine/workloads/generators/generator.h"

static const Param PARAMS[] = {
    {"keys", PARAM_COUNT, STAGE_WORKLOAD, "32768", 1, MOST_KEYS, .unit = "keys", .help = "keys of each request",
     .steps = "4096|8192|16384|32768|65536|131072|262144|524288|1048576"},
    {"heads", PARAM_COUNT, STAGE_WORKLOAD, "32", 1, MOST_HEADS, .steps = "8|16|32|64", .help = "indexer heads"},
    {"dim", PARAM_COUNT, STAGE_WORKLOAD, "128", 2, MOST_DIM, .steps = "32|64|128|256", .help = "dimension of a head"},
    {"batch", PARAM_COUNT, STAGE_WORKLOAD, "1", 1, MOST_BATCH, .steps = "1|2|4|8|16", .help = "requests"},
    {"seed", PARAM_COUNT, STAGE_WORKLOAD, "1", 0, INT32_MAX, .steps = "1|2|3|4|5|6|7|8",
     .help = "seed of the generator"},
    {"positive-heads", PARAM_SHARE, STAGE_WORKLOAD, "33%", 0, 1, .steps = "0%|12.5%|25%|33%|50%|75%|100%",
     .help = "share of the heads whose weight is positive"},
    {"kinship", PARAM_REAL, STAGE_WORKLOAD, "0.9", 0, 1, .steps = "0|0.5|0.7|0.9|0.99",
     .help = "part of a query that is its head's fixed direction"},
    {"inputs", PARAM_CHOICE, STAGE_WORKLOAD, "structured", .words = "structured|gaussian",
     .help = "gaussian makes every query, key and weight an independent draw"},
    {"cluster", PARAM_SHARE, STAGE_WORKLOAD, "0%", 0, 1, .steps = "0%|1%|5%|20%",
     .help = "draws the winners into this last share of the keys"},
    {"decay", PARAM_REAL, STAGE_WORKLOAD, "0.5", 0, 4, .steps = "0|0.25|0.5|0.75|1",
     .help = "the keys' deviation in their i-th direction falls as i to minus this"},
    {"negative-shift", PARAM_REAL, STAGE_WORKLOAD, "1", -10, 10, .steps = "0|0.5|1|1.5|2",
     .help = "mean activation of the negative heads, in standard deviations"},
    {"weight-spread", PARAM_REAL, STAGE_WORKLOAD, "0.5", 0, 4, .steps = "0|0.25|0.5|1",
     .help = "standard deviation of the logarithm of a head's weight"},
    {0},
};

enum { DEFAULT_QUERIES = 64, E4M3_LARGEST = 448 };
enum { DRAW_MEAN, DRAW_KEY, DRAW_DIRECTION, DRAW_QUERY, DRAW_SHIFT, DRAW_HEAD_WEIGHT, DRAW_ROW_WEIGHT };

typedef struct {
    IndexerLayer shape;
    uint64_t seed;
    bool gaussian;
    float kinship;
    int cluster_start;
    float mean[MOST_DIM], spectrum[MOST_DIM];
    float lure[MOST_DIM]; // added to clustered keys: the way in which scores rise
    float head_weights[MOST_HEADS], head_shifts[MOST_HEADS];
    uint8_t *q, *k;
    float *weights, *k_scale;
} IndexerRecipe;

static IndexerLayer read_shape(const Settings *settings) {
    const int keys = settings_int(settings, "keys", 0);
    return (IndexerLayer){.type = DTYPE_E4M3,
                          .batch = settings_int(settings, "batch", 0),
                          .heads = settings_int(settings, "heads", 0),
                          .queries = settings_int(settings, "queries", MIN(DEFAULT_QUERIES, keys)),
                          .keys = keys,
                          .dim = settings_int(settings, "dim", 0)};
}

static Status check(const Settings *settings, double *bytes, Error *error) {
    const IndexerLayer shape = read_shape(settings);
    if (shape.queries > shape.keys)
        return FAIL(error, STATUS_BAD_INPUT, "%d queries outnumber the %d keys", shape.queries, shape.keys);
    const double rows = (double)shape.batch * (shape.keys + (double)shape.queries * shape.heads);
    *bytes = rows * (shape.dim + 4);
    return STATUS_OK;
}

static void draw_heads(IndexerRecipe *recipe, const Settings *settings) {
    const int heads = recipe->shape.heads, dim = recipe->shape.dim;
    const int positives = (int)lround(settings_number(settings, "positive-heads", 0) * heads);
    const float spread = (float)settings_number(settings, "weight-spread", 0);
    const float negative_shift = (float)settings_number(settings, "negative-shift", 0);
    for (int head = 0; head < heads; head++) {
        const bool is_positive = head * positives % heads < positives; // spread evenly among the others
        const float size = (float)exp((double)spread * noise_normal(noise_at(recipe->seed, DRAW_HEAD_WEIGHT, head)));
        const float shift = noise_normal(noise_at(recipe->seed, DRAW_SHIFT, head));
        recipe->head_weights[head] = is_positive ? size : -size;
        recipe->head_shifts[head] = is_positive ? shift : negative_shift + 1.5F * shift;
        float direction[MOST_DIM];
        noise_fill(noise_at(recipe->seed, DRAW_DIRECTION, head), dim, direction);
        const float active_share = (float)erfc(-recipe->head_shifts[head] / M_SQRT2) / 2;
        vector_add(recipe->lure, recipe->head_weights[head] * active_share, direction, dim);
    }
    vector_set_product(recipe->lure, recipe->mean, 0, dim);
    vector_set_norm(recipe->lure, 0.5F, dim);
}

static void prepare(IndexerRecipe *recipe, const Settings *settings) {
    const IndexerLayer shape = recipe->shape = read_shape(settings);
    recipe->seed = noise_key(0, settings_int(settings, "seed", 0));
    recipe->gaussian = settings_is(settings, "inputs", "gaussian");
    recipe->kinship = (float)settings_number(settings, "kinship", 0);
    recipe->cluster_start = shape.keys - (int)param_amount_up(settings_get(settings, "cluster"), shape.keys);
    const double decay = settings_number(settings, "decay", 0);
    for (int i = 0; i < shape.dim; i++) recipe->spectrum[i] = (float)pow(i + 1, -decay);
    vector_set_norm(recipe->spectrum, 1, shape.dim);
    noise_fill(noise_key(recipe->seed, DRAW_MEAN), shape.dim, recipe->mean);
    vector_set_norm(recipe->mean, 1, shape.dim);
    draw_heads(recipe, settings);
}

// Returns the row's scale.
static float store_row(float *row, int dim, uint8_t *to, int64_t index) {
    float largest = 1e-20F;
#pragma omp simd reduction(max : largest)
    for (int i = 0; i < dim; i++) largest = MAX(largest, fabsf(row[i]));
    vector_scale(row, E4M3_LARGEST / largest, dim);
    dtype_from_float(DTYPE_E4M3, row, dim, to, index * dim);
    return largest / E4M3_LARGEST;
}

static void make_key(const void *context, int64_t index) {
    const IndexerRecipe *recipe = context;
    const int dim = recipe->shape.dim;
    float key[MOST_DIM];
    noise_fill(noise_at(recipe->seed, DRAW_KEY, index), dim, key);
    if (!recipe->gaussian) {
        vector_multiply(key, recipe->spectrum, dim);
        vector_add(key, 1, recipe->mean, dim);
        if (index % recipe->shape.keys >= recipe->cluster_start) vector_add(key, 1, recipe->lure, dim);
    }
    recipe->k_scale[index] = store_row(key, dim, recipe->k, index);
}

static void make_query(const void *context, int64_t index) {
    const IndexerRecipe *recipe = context;
    const int dim = recipe->shape.dim, head = (int)(index % recipe->shape.heads);
    float query[MOST_DIM], direction[MOST_DIM];
    noise_fill(noise_at(recipe->seed, DRAW_QUERY, index), dim, query);
    float weight = noise_normal(noise_at(recipe->seed, DRAW_ROW_WEIGHT, index));
    if (recipe->gaussian) {
        weight = copysignf(weight, recipe->head_weights[head]);
    } else {
        noise_fill(noise_at(recipe->seed, DRAW_DIRECTION, head), dim, direction);
        vector_scale(query, sqrtf(1 - recipe->kinship * recipe->kinship), dim);
        vector_add(query, recipe->kinship, direction, dim);
        vector_set_product(query, recipe->mean, 0, dim);
        vector_add(query, recipe->head_shifts[head] * vector_deviation(query, recipe->spectrum, dim), recipe->mean,
                   dim);
        weight = recipe->head_weights[head] * (float)exp(0.2 * weight);
    }
    recipe->weights[index] = weight * store_row(query, dim, recipe->q, index);
}

static Status generate(const Settings *settings, const Progress *progress, Layer *layer, Error *error) {
    IndexerRecipe recipe = {0};
    prepare(&recipe, settings);
    IndexerLayer made = recipe.shape;
    const int64_t rows = (int64_t)made.batch * made.queries, keys = (int64_t)made.batch * made.keys;
    made.q = recipe.q = ARENA_NEW(&layer->arena, uint8_t, rows * made.heads * made.dim);
    made.k = recipe.k = ARENA_NEW(&layer->arena, uint8_t, keys * made.dim);
    made.weights = recipe.weights = ARENA_NEW(&layer->arena, float, (rows * made.heads));
    made.k_scale = recipe.k_scale = ARENA_NEW(&layer->arena, float, keys);
    made.ks = ARENA_NEW(&layer->arena, int32_t, rows);
    int32_t *ke = ARENA_NEW(&layer->arena, int32_t, rows);
    TRY(arena_check(&layer->arena, error));
    for (int64_t row = 0; row < rows; row++) ke[row] = made.keys - made.queries + 1 + (int)(row % made.queries);
    made.ke = ke;
    layer->indexer = made;
    TRY(generator_spread(keys, made.dim, make_key, &recipe, progress, error));
    return generator_spread(rows * made.heads, 4 * (int64_t)made.dim, make_query, &recipe, progress, error);
}

const Generator INDEXER_GENERATOR = {
    .name = "gen:indexer", .kind = KIND_INDEXER, .revision = 1, .params = PARAMS, .check = check, .generate = generate};
