// The kernels of binarypc-tail. Every back end steps over the same drawn index as the reference does.
#include <math.h>
#include <string.h>

#include "engine/base/linalg.h"
#include "tests/backends/attention_case.h"

enum { QUERY_RING = 3 };

// One for each of SHAPES, in turn.
static const int BITS[] = {64, 64, 128, 33, 32, 64, 64, 128, 63, 65, 256, 3, 130, 9, 64, 64};

// An index on the host, with its codes as write_codes takes them.
typedef struct {
    int bits;
    float *basis, *gram, *scan_basis, *center, *whitening, *error_steps, *error_factor, *value_rows;
    uint8_t *codes;
    int32_t *fitted, *most_recent;
} DrawnIndex;

// Sequences whose selection or output differs from the reference's in more than rounding, and all that were compared.
static int inexact_sequences, compared_sequences;

static float *draw_scaled(size_t count, float factor) {
    float *values = draw_grid(count);
    for (size_t i = 0; i < count; i++) values[i] *= factor;
    return values;
}

// Rows [sequences, rows, dim], of which the error bits' are zero.
static float *draw_bit_rows(Shape shape, int bits, int rows, float factor) {
    float *values = draw_scaled((size_t)shape.sequences * rows * shape.dim, factor);
    for (size_t sequence = 0; sequence < (size_t)shape.sequences; sequence++)
        memset(values + (sequence * rows + bits - ERROR_BITS) * shape.dim, 0, sizeof(float) * ERROR_BITS * shape.dim);
    return values;
}

// Everything lies on a grid, so that weights and new codes are exact. The whitening reverses a key's elements.
static DrawnIndex draw_index(Shape shape, int bits) {
    const size_t sequences = (size_t)shape.sequences, dim = (size_t)shape.dim, bytes = CEIL_DIV((size_t)bits, 8);
    const DrawnIndex index = {
        .bits = bits,
        .basis = draw_bit_rows(shape, bits, bits, 0.125F),
        .gram = HOST_NEW(float, (sequences * bits * bits)),
        .scan_basis = draw_bit_rows(shape, bits, bits, 0.125F),
        .center = draw_grid(sequences * dim),
        .whitening = HOST_NEW(float, (sequences * dim * dim)),
        .error_steps = HOST_NEW(float, sequences),
        .error_factor = draw_scaled(sequences * dim * dim, 0.0625F),
        .value_rows = draw_bit_rows(shape, bits, bits + 1, 0.25F),
        .codes = HOST_NEW(uint8_t, sequences * shape.keys * bytes),
        .fitted = HOST_NEW(int32_t, sequences),
        .most_recent = HOST_NEW(int32_t, sequences),
    };
    for (size_t row = 0; row < sequences * bits; row++)
        for (size_t other = 0; other < (size_t)bits; other++)
            index.gram[row * bits + other] =
                (float)dot_floats(index.basis + row * dim, index.basis + (row / bits * bits + other) * dim, shape.dim);
    for (size_t row = 0; row < sequences * dim; row++) index.whitening[row * dim + dim - 1 - row % dim] = 1;
    for (size_t i = 0; i < sequences * shape.keys * bytes; i++)
        index.codes[i] = (uint8_t)draw_below(1 << MIN(8, bits - (int)(i % bytes) * 8));
    for (size_t sequence = 0; sequence < sequences; sequence++) {
        index.error_steps[sequence] = (0.7F + 0.4F * (float)(sequence % 3)) * (float)dim;
        index.fitted[sequence] = shape.keys - draw_below(CEIL_DIV(shape.keys, 20));
        index.most_recent[sequence] = draw_below(CEIL_DIV(shape.keys, 20));
    }
    return index;
}

static TailIndex place_index(const Side *side, const DrawnIndex *drawn) {
    Backend *backend = side->backend;
    const KvCache *cache = &side->cache;
    const size_t sequences = (size_t)cache->sequences, dim = (size_t)cache->dim, bits = (size_t)drawn->bits;
    const size_t code_bytes = backend->attention->code_bytes(cache->sequences, cache->capacity, drawn->bits);
    const size_t query_floats = sequences * cache->group * QUERY_RING * dim;
    const TailIndex index = {
        .binary = {.sequences = cache->sequences,
                   .dim = cache->dim,
                   .bits = drawn->bits,
                   .capacity = cache->capacity,
                   .basis = uploaded_as(backend, DTYPE_F32, drawn->basis, sequences * bits * dim),
                   .gram = uploaded_as(backend, DTYPE_F32, drawn->gram, sequences * bits * bits),
                   .codes = uploaded(backend, case_allocate(code_bytes), code_bytes),
                   .errors = OUTPUT_NEW(backend, float, sequences * cache->capacity),
                   .center = uploaded_as(backend, DTYPE_F32, drawn->center, sequences * dim),
                   .whitening = uploaded_as(backend, DTYPE_F32, drawn->whitening, sequences * dim * dim),
                   .scan_basis = uploaded_as(backend, DTYPE_F32, drawn->scan_basis, sequences * bits * dim),
                   .sweeps = 1,
                   .error_steps = uploaded_as(backend, DTYPE_F32, drawn->error_steps, sequences)},
        .value_dim = cache->dim,
        .error_factor = uploaded_as(backend, DTYPE_BF16, drawn->error_factor, sequences * dim * dim),
        .value_rows = uploaded_as(backend, DTYPE_BF16, drawn->value_rows, sequences * (bits + 1) * dim),
        .fitted = uploaded(backend, drawn->fitted, sequences * sizeof(int32_t)),
        .most_recent = uploaded(backend, drawn->most_recent, sequences * sizeof(int32_t)),
        .queries = uploaded_as(backend, DTYPE_F32, HOST_NEW(float, query_floats), query_floats),
        .query_ring = QUERY_RING,
    };
    assert_ok(backend->attention->write_codes(backend, &index.binary, drawn->codes, &test_error));
    return index;
}

static void take_step(const Side *side, const TailIndex *index) {
    assert_ok(side->backend->attention->tail_step(side->backend, &side->cache, index, &side->decode, &test_error));
}

static float *log_sums_of(const Side *side) {
    return downloaded(side->backend, side->decode.log_sums, sizeof(float) * side->cache.sequences * side->cache.group);
}

// The keys of a list that the expected one lacks. Fails unless they are distinct and as many.
static int count_other_keys(const int32_t *actual, const int32_t *expected, const Decode *decode) {
    uint8_t *listed = HOST_NEW(uint8_t, decode->end);
    int others = 0;
    for (int i = 0; i < decode->budget; i++) {
        assert_int_equal(actual[i] < 0, expected[i] < 0);
        if (actual[i] < 0) continue;
        assert_in_range(actual[i], decode->first, decode->end - 1);
        assert_int_equal(listed[actual[i]]++, 0);
    }
    for (int i = 0; i < decode->budget; i++) others += expected[i] >= 0 && !listed[expected[i]];
    return others;
}

static double relative_distance(const float *actual, const float *expected, int count) {
    double squares = 0;
    for (int i = 0; i < count; i++) squares += pow((double)actual[i] - expected[i], 2);
    return sqrt(squares / dot_floats(expected, expected, count));
}

// A head's offset is rounded from a sum of exponentials, so it may now and then be 1 off. That moves a few keys across
// the budget's edge or the tail's threshold. Such sequences are counted, and the caller checks that they are rare.
static void compare_results(const Side *actual, const Side *expected) {
    const KvCache *cache = &actual->cache;
    const int32_t *lists[] = {selection_of(actual), selection_of(expected)};
    const float *outputs[] = {output_of(actual), output_of(expected)};
    const float *log_sums[] = {log_sums_of(actual), log_sums_of(expected)};
    const int budget = actual->decode.budget, floats = cache->group * cache->dim;
    const double rounding = tested_is_gpu() ? 1e-2 : 1e-4;
    for (size_t sequence = 0; sequence < (size_t)cache->sequences; sequence++) {
        const int others =
            count_other_keys(lists[0] + sequence * budget, lists[1] + sequence * budget, &actual->decode);
        double distance = relative_distance(outputs[0] + sequence * floats, outputs[1] + sequence * floats, floats);
        for (size_t head = sequence * cache->group; head < (sequence + 1) * cache->group; head++) {
            const double difference = fabsf(log_sums[0][head] - log_sums[1][head]);
            if (!(difference <= distance)) distance = difference;
        }
        assert_in_range(others, 0, 1 + budget / 50);
        assert_near(distance, 0, others > 0 ? 0.5 : 0.05);
        inexact_sequences += others > 0 || distance > rounding;
        compared_sequences++;
    }
}

static void compare_indexes(const Side sides[2], const TailIndex indexes[2]) {
    const KvCache *cache = &sides[0].cache;
    const size_t code_bytes = (size_t)cache->sequences * cache->capacity * CEIL_DIV(indexes[0].binary.bits, 8);
    const size_t query_bytes = sizeof(float) * cache->sequences * cache->group * QUERY_RING * cache->dim;
    uint8_t *codes[] = {HOST_NEW(uint8_t, code_bytes), HOST_NEW(uint8_t, code_bytes)};
    for (int s = 0; s < 2; s++)
        assert_ok(sides[s].backend->attention->read_codes(sides[s].backend, &indexes[s].binary, codes[s], &test_error));
    assert_memory_equal(codes[0], codes[1], code_bytes);
    assert_memory_equal(downloaded(tested, indexes[0].queries, query_bytes), indexes[1].queries, query_bytes);
}

static void compare_steps(Inputs *inputs, const DrawnIndex *drawn, int steps) {
    const Shape shape = inputs->shape;
    const int keys = shape.keys, few = CEIL_DIV(keys, 50) + 17;
    const Decode ways[] = {
        {.end = keys, .budget = few, .sink = 1, .recent = 16, .new_keys = 1},
        {.first = keys / 7, .end = keys - keys / 5, .budget = few + 8, .sink = 4, .recent = 3, .new_keys = 1},
        {.end = keys - keys / 9, .budget = CEIL_DIV(keys, 4) + 1, .sink = 1, .recent = keys / 16, .new_keys = 3},
        {.end = keys, .budget = few},
        {.first = keys / 2, .end = keys, .budget = keys + 1, .sink = 1, .recent = 16, .new_keys = 1},
        {.end = keys, .budget = 8, .sink = 4, .recent = 4, .new_keys = 1},
    };
    inputs->scale = shape.dim > 64 ? 0.0625F : 0.125F;
    Side sides[] = {place_inputs(tested, inputs), place_inputs(reference, inputs)};
    const TailIndex indexes[] = {place_index(&sides[0], drawn), place_index(&sides[1], drawn)};
    const float *sink_logits = draw_normal((size_t)shape.sequences * shape.group);
    for (int w = 0; w < MIN(steps, COUNT_OF(ways)); w++) {
        vary_case("(%d bits, keys %d to %d, budget %d, sink %d, recent %d, %d new)", drawn->bits, ways[w].first,
                  ways[w].end, ways[w].budget, ways[w].sink, ways[w].recent, ways[w].new_keys);
        for (int s = 0; s < 2; s++) {
            set_step(&sides[s], &ways[w]);
            if (w == 1)
                sides[s].decode.sink_logits =
                    uploaded_as(sides[s].backend, DTYPE_F32, sink_logits, (size_t)shape.sequences * shape.group);
            take_step(&sides[s], &indexes[s]);
        }
        compare_results(&sides[0], &sides[1]);
    }
    compare_indexes(sides, indexes);
}

static void assert_mostly_exact(void) {
    const int inexact = inexact_sequences, allowed = 1 + compared_sequences / 50;
    inexact_sequences = compared_sequences = 0;
    assert_in_range(inexact, 0, allowed);
}

static void step_equals_the_reference(void) {
    for (int i = 0; i < SHAPE_COUNT; i++) {
        Inputs inputs = start_inputs(SHAPES[i], draw_grid);
        inputs.softcap = i % 5 == 4 ? 2 : 0;
        const DrawnIndex drawn = draw_index(SHAPES[i], BITS[i % COUNT_OF(BITS)]);
        compare_steps(&inputs, &drawn, INT32_MAX);
    }
    assert_mostly_exact();
}

// Random codes, all the same, a zero query, and the same but for the last 3% of the keys.
static void step_equals_the_reference_on_long_and_crowded_contexts(void) {
    const Shape shape = {.type = DTYPE_BF16,
                         .sequences = tested_is_gpu() ? 2 : 1,
                         .group = 4,
                         .dim = 128,
                         .keys = tested_is_gpu() ? 150001 : 12001};
    for (int pattern = 0; pattern < 4; pattern++) {
        Inputs inputs = start_inputs(shape, draw_grid);
        const DrawnIndex drawn = draw_index(shape, 64);
        for (int i = 0; pattern % 2 == 1 && i < shape.sequences * shape.keys; i++)
            if (pattern == 1 || i % shape.keys < shape.keys * 0.97) memset(drawn.codes + (size_t)8 * i, 0x5A, 8);
        if (pattern == 2) memset(inputs.q, 0, (size_t)shape.sequences * shape.group * shape.dim * sizeof(float));
        extend_case(", code pattern %d", pattern);
        compare_steps(&inputs, &drawn, pattern == 0 ? 3 : 1);
    }
    assert_mostly_exact();
}

// If keys and values are just what their codes say, the tail is exact but for the weights' rounding, and a step that
// reads 4 of 200 rows gives dense attention's output.
static void step_is_dense_attention_when_codes_are_exact(void) {
    const Shape shape = {.type = DTYPE_F32, .sequences = 1, .group = 3, .dim = 16, .keys = 200};
    const size_t dim = (size_t)shape.dim, bits = 16;
    const Inputs inputs = start_inputs(shape, draw_grid);
    const DrawnIndex drawn = draw_index(shape, (int)bits);
    memset(drawn.error_factor, 0, dim * dim * sizeof(float));
    for (size_t i = 0; i < shape.keys * dim; i++) {
        inputs.k[i] = drawn.center[i % dim];
        inputs.v[i] = drawn.value_rows[bits * dim + i % dim];
        for (size_t bit = 0; bit < bits; bit++) {
            const float sign = drawn.codes[i / dim * 2 + bit / 8] >> bit % 8 & 1 ? -1 : 1;
            inputs.k[i] += sign * drawn.scan_basis[bit * dim + i % dim];
            inputs.v[i] += sign * drawn.value_rows[bit * dim + i % dim];
        }
    }
    Side sparse = place_inputs(tested, &inputs);
    const Side dense = place_inputs(reference, &inputs);
    const TailIndex index = place_index(&sparse, &drawn);
    set_step(&sparse, &(Decode){.end = shape.keys, .budget = 4, .sink = 1});
    take_step(&sparse, &index);
    assert_ok(reference->attention->attend_dense(reference, &dense.cache, &dense.decode, &test_error));
    assert_rows_near(output_of(&sparse), output_of(&dense), shape.group, shape.dim, 0.01);
    assert_rows_near(log_sums_of(&sparse), log_sums_of(&dense), 1, shape.group, 0.002);
}

int main(int argc, char **argv) {
    static const KernelTest TESTS[] = {
        KERNEL_TEST(step_is_dense_attention_when_codes_are_exact),
        KERNEL_TEST(step_equals_the_reference),
        KERNEL_TEST(step_equals_the_reference_on_long_and_crowded_contexts),
    };
    return run_kernel_tests(argc, argv, TESTS, COUNT_OF(TESTS));
}
