#include "tests/backends/attention_case.h"

#include <math.h>

#include "engine/base/bitmap.h"

const Shape SHAPES[] = {
    {DTYPE_BF16, 8, 4, 128, 1100}, {DTYPE_BF16, 1, 4, 128, 9001}, {DTYPE_F16, 2, 4, 128, 2049},
    {DTYPE_F32, 2, 2, 32, 96},     {DTYPE_BF16, 3, 3, 64, 777},   {DTYPE_BF16, 4, 7, 128, 333},
    {DTYPE_F16, 2, 8, 64, 1025},   {DTYPE_BF16, 2, 1, 128, 4500}, {DTYPE_F16, 1, 2, 80, 257},
    {DTYPE_BF16, 2, 1, 96, 65},    {DTYPE_BF16, 1, 2, 256, 300},  {DTYPE_F32, 1, 4, 128, 5000},
    {DTYPE_BF16, 1, 16, 32, 500},  {DTYPE_F16, 2, 5, 13, 31},     {DTYPE_BF16, 140, 1, 64, 70},
    {DTYPE_BF16, 2, 4, 128, 1},    {DTYPE_F16, 2, 11, 72, 150},
};
const int SHAPE_COUNT = COUNT_OF(SHAPES);

Inputs start_inputs(Shape shape, float *(*draw)(size_t)) {
    start_case("%s, %d sequences, group %d, dim %d, %d keys", dtype_name(shape.type), shape.sequences, shape.group,
               shape.dim, shape.keys);
    const size_t size = (size_t)shape.sequences * shape.keys * shape.dim;
    Inputs inputs = {.shape = shape, .scale = 1 / sqrtf((float)shape.dim)};
    inputs.q = draw((size_t)shape.sequences * shape.group * shape.dim);
    inputs.k = draw(size);
    inputs.v = draw_normal(size);
    return inputs;
}

Side place_inputs(Backend *backend, const Inputs *inputs) {
    const Shape shape = inputs->shape;
    const size_t size = (size_t)shape.sequences * shape.keys * shape.dim;
    Side side = {
        .backend = backend,
        .cache = {.type = shape.type,
                  .sequences = shape.sequences,
                  .group = shape.group,
                  .dim = shape.dim,
                  .capacity = shape.keys,
                  .kv_heads = shape.sequences,
                  .value_dim = shape.dim,
                  .scale = inputs->scale,
                  .softcap = inputs->softcap},
        .decode.q = uploaded_as(backend, shape.type, inputs->q, (size_t)shape.sequences * shape.group * shape.dim),
    };
    cache_pack(&side.cache, uploaded_as(backend, shape.type, inputs->k, size),
               uploaded_as(backend, shape.type, inputs->v, size));
    set_step(&side, &(Decode){.end = shape.keys, .budget = 1});
    return side;
}

void set_step(Side *side, const Decode *step) {
    const KvCache *cache = &side->cache;
    const void *q = side->decode.q;
    const size_t heads = (size_t)cache->sequences * cache->group,
                 words = cache->sequences * bitmap_words(cache->capacity);
    side->decode = *step;
    side->decode.q = q;
    if (step->protect) side->decode.protect = uploaded(side->backend, step->protect, words * sizeof(uint32_t));
    side->decode.indices = OUTPUT_NEW(side->backend, int32_t, (size_t)decode_lists(cache, step->rule) * step->budget);
    side->decode.output = OUTPUT_NEW(side->backend, float, heads * cache->dim);
    side->decode.log_sums = OUTPUT_NEW(side->backend, float, heads);
}

// Some of the protected keys are sink, recent or out of sight as well.
static uint32_t *draw_protected(Shape shape, int count) {
    const size_t words = bitmap_words(shape.keys);
    uint32_t *bitmap = HOST_NEW(uint32_t, shape.sequences * words);
    for (int sequence = 0; sequence < shape.sequences; sequence++)
        for (int i = 0; i < count; i++)
            bitmap_add(bitmap + sequence * words, i == 0 ? 0 : i == 1 ? shape.keys - 1 : draw_below(shape.keys));
    return bitmap;
}

bool draw_step(Shape shape, int number, Decode *step) {
    const int keys = shape.keys, few = CEIL_DIV(keys, 50), many = CEIL_DIV(keys, 4);
    const Decode steps[] = {
        {.end = keys, .budget = few},
        {.end = keys - keys / 9, .rule = GROUP_SUM, .budget = many, .sink = many / 8, .recent = many / 4},
        {.first = keys / 3, .end = keys, .rule = GROUP_HEAD, .budget = few, .sink = few / 4, .recent = few / 4},
        {.first = keys / 7, .end = keys - keys / 5, .budget = few + 8, .sink = 1, .recent = 3},
        {.first = keys / 2, .end = keys, .budget = keys, .sink = keys / 3, .recent = keys / 3},
        {.end = keys, .budget = 8, .sink = 4, .recent = 4},
    };
    if (number >= COUNT_OF(steps)) return false;
    *step = steps[number];
    const int protected = number == 0 ? 0 : (step->budget - step->sink - step->recent) / 2;
    if (protected > 0) step->protect = draw_protected(shape, protected);
    vary_case("(keys %d to %d, rule %d, budget %d, sink %d, recent %d, %d protected)", step->first, step->end,
              step->rule, step->budget, step->sink, step->recent, protected);
    return true;
}

int32_t *selection_of(const Side *side) {
    const size_t count = (size_t)decode_lists(&side->cache, side->decode.rule) * side->decode.budget;
    return downloaded(side->backend, side->decode.indices, count * sizeof(int32_t));
}

float *output_of(const Side *side) {
    const KvCache *cache = &side->cache;
    return downloaded(side->backend, side->decode.output,
                      (size_t)cache->sequences * cache->group * cache->dim * sizeof(float));
}

void assert_same_selection(const Side *actual, const Side *expected) {
    assert_same_lists(selection_of(actual), selection_of(expected), decode_lists(&actual->cache, actual->decode.rule),
                      actual->decode.budget);
}

void assert_same_attention(const Side *actual, const Side *expected) {
    const int heads = actual->cache.sequences * actual->cache.group;
    const bool rounded = tested_is_gpu() && actual->cache.type != DTYPE_F32;
    assert_rows_near(output_of(actual), output_of(expected), heads, actual->cache.dim, rounded ? 1e-2 : 1e-4);
    const float *log_sums = downloaded(actual->backend, actual->decode.log_sums, heads * sizeof(float));
    for (int head = 0; head < heads; head++)
        assert_near(log_sums[head], expected->decode.log_sums[head], rounded ? 4e-3 : 1e-4);
}
