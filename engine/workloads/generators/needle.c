// gen:needle: needles in the keys of haystack.h, and queries that are built in units of logits.
//
//   query = a topic's direction, which spreads the haystack's logits by `focus`
//         + the turning part of the offset, which lifts the nearest keys
//         + the directions of the needles asked for
//         - the still part of the offset, which lowers every key but the sink
//
// The haystack's logits sum to about ln(keys) + focus^2 / 2. Sink and needles are set against that level, so their
// share of the mass does not depend on the length.
#include <string.h>

#include "engine/base/noise.h"
#include "engine/base/numbers.h"
#include "engine/workloads/generators/generator.h"
#include "engine/workloads/generators/haystack.h"
#include "engine/workloads/generators/needle_task.h"

static const Param PARAMS[] = {
    {"keys", PARAM_COUNT, STAGE_WORKLOAD, "8192", 1, MOST_KEYS, .unit = "keys", .help = "keys of each request",
     .steps = "1024|2048|4096|8192|16384|32768|65536|131072|262144|524288|1048576|2097152"},
    {"heads", PARAM_COUNT, STAGE_WORKLOAD, "4", 1, MOST_HEADS, .steps = "1|2|4|8|16|32|64", .help = "query heads"},
    {"kv-heads", PARAM_COUNT, STAGE_WORKLOAD, "1", 1, MOST_HEADS, .steps = "1|2|4|8", .help = "key and value heads"},
    {"dim", PARAM_COUNT, STAGE_WORKLOAD, "128", 4, MOST_DIM, .steps = "32|64|128|256", .help = "dimension of a head"},
    {"batch", PARAM_COUNT, STAGE_WORKLOAD, "1", 1, MOST_BATCH, .steps = "1|2|4|8|16", .help = "requests"},
    {"seed", PARAM_COUNT, STAGE_WORKLOAD, "1", 0, INT32_MAX, .steps = "1|2|3|4|5|6|7|8",
     .help = "seed of the generator"},
    {"task", PARAM_CHOICE, STAGE_WORKLOAD, "single", .words = NEEDLE_TASK_WORDS,
     .help = "what is hidden and asked for, after RULER"},
    {"depth", PARAM_SHARE, STAGE_WORKLOAD, "50%", 0, 1, .steps = "0%|10%|20%|25%|30%|40%|50%|60%|70%|75%|80%|90%|100%",
     .help = "where in the prompt the needle lies"},
    {"needles", PARAM_COUNT, STAGE_WORKLOAD, "auto", 0, 4096, .words = "auto", .steps = "auto|1|2|4|8|16",
     .help = "needles, distractors included; auto follows the task"},
    {"needle-length", PARAM_COUNT, STAGE_WORKLOAD, "auto", 1, 4096, .words = "auto", .steps = "auto|1|2|4|8|16|32",
     .help = "keys in a needle; auto follows the task"},
    {"strength", PARAM_REAL, STAGE_WORKLOAD, "0", -20, 20, .steps = "-4|-3|-2|-1|0|1|2|4",
     .help = "logarithm of the needles' attention over the haystack's, roughly"},
    {"needle-norm", PARAM_REAL, STAGE_WORKLOAD, "1", 0.05, 10, .steps = "0.3|0.45|0.6|0.8|1|1.5",
     .help = "length of a needle's own direction, over a key's distance from the mean"},
    {"rarity", PARAM_REAL, STAGE_WORKLOAD, "0.25", 0, 1, .steps = "0|0.25|0.5|0.75|1",
     .help = "how far a needle lies outside the haystack's main directions"},
    {"cue", PARAM_REAL, STAGE_WORKLOAD, "0.5", 0, 1, .steps = "0|0.25|0.5|0.75|1",
     .help = "how strongly the prompt's own last queries ask for the needles"},
    {"focus", PARAM_REAL, STAGE_WORKLOAD, "2.5", 0, 8, .steps = "0.5|1|1.5|2|2.5|3",
     .help = "standard deviation of the logits that topics cause"},
    {"offset", PARAM_REAL, STAGE_WORKLOAD, "1.2", 0.25, 10, .steps = "0.5|0.8|1.2|2|3",
     .help = "length of the keys' common part, over a key's distance from it"},
    {"decay", PARAM_REAL, STAGE_WORKLOAD, "0.75", 0, 4, .steps = "0|0.25|0.5|0.75|1",
     .help = "the keys' deviation in their i-th direction falls as i to minus this"},
    {0},
};

enum { DEFAULT_QUERIES = 64, EARLIER_QUERIES = 64 };
enum { DRAW_NEEDLE, DRAW_QUERY, DRAW_TOPIC };
static const float LOCAL_LOGIT = 6, DISTRACTOR_LIKENESS = 0.8F, QUIET_HEAD = 0.5F;

typedef struct {
    AttentionLayer shape;
    NeedleTask task;
    Haystack haystack;
    float level, strength, needle_norm, rarity, cue, focus;
    float *questions; // [streams, dim]: its product with each needle that is asked for is about 1
    uint16_t *q;
} NeedleRecipe;

static Status plan(const Settings *settings, AttentionLayer *shape, NeedleTask *task, Error *error) {
    const int keys = settings_int(settings, "keys", 0), dim = settings_int(settings, "dim", 0);
    const int evaluated = settings_int(settings, "queries", MAX(1, MIN(DEFAULT_QUERIES, keys / 2)));
    if (evaluated > keys) return FAIL(error, STATUS_BAD_INPUT, "%d queries outnumber the %d keys", evaluated, keys);
    *shape = (AttentionLayer){.type = DTYPE_BF16,
                              .batch = settings_int(settings, "batch", 1),
                              .heads = settings_int(settings, "heads", 1),
                              .kv_heads = settings_int(settings, "kv-heads", 1),
                              .queries = MIN(keys, evaluated + EARLIER_QUERIES),
                              .keys = keys,
                              .dim = dim,
                              .value_dim = dim,
                              .scale = (float)(1 / sqrt(dim))};
    if (shape->heads % shape->kv_heads)
        return FAIL(error, STATUS_BAD_INPUT, "--heads %d is not a multiple of --kv-heads %d", shape->heads,
                    shape->kv_heads);

    return needle_task_plan(settings, keys - evaluated, task, error);
}

static Status check(const Settings *settings, double *bytes, Error *error) {
    AttentionLayer shape;
    NeedleTask task;
    TRY(plan(settings, &shape, &task, error));
    const double rows = 2.0 * shape.kv_heads * shape.keys + (double)shape.heads * shape.queries;
    *bytes = rows * shape.batch * shape.dim * sizeof(uint16_t);
    return STATUS_OK;
}

// A direction in the still channels. Rarity 0 draws it like a key, and rarity 1 favours the weakest channels.
static void draw_direction(const NeedleRecipe *recipe, int stream, int number, const float *offset, float *direction) {
    const Haystack *haystack = &recipe->haystack;
    const int turning = haystack->turning, dim = haystack->dim;
    noise_fill(noise_at(haystack_stream_seed(haystack, stream), DRAW_NEEDLE, number), dim, direction);
    for (int i = 0; i < dim; i++)
        direction[i] *= i < turning ? 0 : (float)pow((double)haystack->spectrum[i], 1 - 2.0 * recipe->rarity);
    vector_set_product(direction + turning, offset + turning, 0, dim - turning);
    vector_set_norm(direction, 1, dim);
}

static void plant_needles(const void *context, int64_t stream) {
    const NeedleRecipe *recipe = context;
    const NeedleTask *task = &recipe->task;
    const int dim = recipe->shape.dim;
    const float norm = recipe->needle_norm * sqrtf((float)dim);
    float offset[MOST_DIM], first[MOST_DIM], direction[MOST_DIM], key[MOST_DIM];
    haystack_offset(&recipe->haystack, stream, offset);
    draw_direction(recipe, stream, 0, offset, first);
    for (int needle = 0; needle < task->count; needle++) {
        draw_direction(recipe, stream, task->related ? 0 : needle, offset, direction);
        if (needle >= task->asked) {
            vector_scale(direction, sqrtf(1 - DISTRACTOR_LIKENESS * DISTRACTOR_LIKENESS), dim);
            vector_add(direction, DISTRACTOR_LIKENESS, first, dim);
        } else if (needle == 0 || !task->related) {
            vector_add(recipe->questions + stream * dim, 1 / norm, direction, dim);
        }
        const Span span = needle_task_span(task, needle);
        for (int j = span.start; j < span.end; j++) {
            const size_t place = ((size_t)stream * recipe->shape.keys + j) * dim;
            dtype_to_float(DTYPE_BF16, recipe->haystack.k, place, dim, key);
            vector_add(key, norm, direction, dim);
            dtype_from_float(DTYPE_BF16, key, dim, recipe->haystack.k, place);
        }
    }
}

static void make_query(const void *context, int64_t index) {
    const NeedleRecipe *recipe = context;
    const AttentionLayer *shape = &recipe->shape;
    const Haystack *haystack = &recipe->haystack;
    const int dim = shape->dim, turning = haystack->turning, group = shape->heads / shape->kv_heads;
    const int stream = (int)(index / shape->queries / group), head = (int)(index / shape->queries % group);
    const int position = shape->positions[index % shape->queries];
    const uint64_t seed = haystack_stream_seed(haystack, stream), item = (uint64_t)position * MOST_HEADS + head;
    float query[MOST_DIM], offset[MOST_DIM];
    haystack_offset(haystack, stream, offset);
    noise_fill(noise_at(seed, DRAW_QUERY, item), dim, query);
    haystack_mix_topic(haystack, stream, (int)(noise_at(seed, DRAW_TOPIC, position) % HAYSTACK_TOPICS), query);
    vector_multiply(query, haystack->spectrum, dim); // trained queries look where the keys vary
    vector_scale(query, recipe->focus / vector_deviation(query, haystack->spectrum, dim), dim);
    vector_set_product(query, offset, LOCAL_LOGIT, turning);
    haystack_turn(haystack, position, query);

    const float tokens = (float)MAX(1, recipe->task.asked * recipe->task.length);
    float asking = recipe->level + recipe->strength - (float)log((double)tokens);
    if (head % 2) asking *= QUIET_HEAD; // not every head retrieves
    if (position < recipe->task.prompt) asking *= recipe->cue;
    vector_add(query, MAX(0, asking), recipe->questions + (size_t)stream * dim, dim);
    vector_set_product(query + turning, offset + turning, -recipe->level, dim - turning);
    vector_scale(query, 1 / shape->scale, dim);
    dtype_from_float(DTYPE_BF16, query, dim, recipe->q, index * dim);
}

static void read_knobs(NeedleRecipe *recipe, const Settings *settings) {
    recipe->strength = (float)settings_number(settings, "strength", 0);
    recipe->needle_norm = (float)settings_number(settings, "needle-norm", 0);
    recipe->rarity = recipe->task.rare ? 1 : (float)settings_number(settings, "rarity", 0);
    recipe->cue = (float)settings_number(settings, "cue", 0);
    recipe->focus = (float)settings_number(settings, "focus", 0);
    recipe->level = (float)log(recipe->shape.keys) + recipe->focus * recipe->focus / 2;
}

static Status generate(const Settings *settings, const Progress *progress, Layer *layer, Error *error) {
    NeedleRecipe recipe = {0};
    AttentionLayer *made = &recipe.shape;
    TRY(plan(settings, made, &recipe.task, error));
    read_knobs(&recipe, settings);
    const int64_t streams = (int64_t)made->batch * made->kv_heads;
    const int64_t rows = (int64_t)made->batch * made->heads * made->queries;
    int32_t *positions = ARENA_NEW(&layer->arena, int32_t, made->queries);
    Span *needles = ARENA_NEW(&layer->arena, Span, recipe.task.asked);
    made->q = recipe.q = ARENA_NEW(&layer->arena, uint16_t, rows * made->dim);
    recipe.questions = ARENA_NEW(&layer->arena, float, streams * made->dim);
    TRY(arena_check(&layer->arena, error));
    TRY(haystack_generate(&recipe.haystack, settings, made, progress, &layer->arena, error));
    for (int i = 0; i < made->queries; i++) positions[i] = made->keys - made->queries + i;
    for (int i = 0; i < recipe.task.asked; i++) needles[i] = needle_task_span(&recipe.task, i);
    made->k = recipe.haystack.k;
    made->v = recipe.haystack.v;
    made->positions = positions;
    made->needles = needles;
    made->needle_count = recipe.task.asked;
    layer->attention = *made;
    TRY(generator_spread(streams, made->dim, plant_needles, &recipe, NULL, error));
    return generator_spread(rows, made->dim, make_query, &recipe, NULL, error);
}

const Generator NEEDLE_GENERATOR = {.name = "gen:needle",
                                    .kind = KIND_ATTENTION,
                                    .revision = 1,
                                    .params = PARAMS,
                                    .check = check,
                                    .generate = generate};
