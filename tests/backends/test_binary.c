#include <math.h>
#include <string.h>

#include "engine/base/linalg.h"
#include "engine/methods/method.h"
#include "tests/backends/attention_case.h"

// One for each of SHAPES, in turn.
static const int BITS[] = {64, 64, 128, 33, 32, 64, 64, 128, 63, 65, 256, 1, 130, 9, 64, 64};

static int bits_for(int shape) {
    return BITS[shape % COUNT_OF(BITS)];
}

static size_t code_size(const BinaryIndex *index) {
    return (size_t)index->sequences * index->capacity * CEIL_DIV(index->bits, 8);
}

static size_t basis_size(const BinaryIndex *index) {
    return (size_t)index->sequences * index->bits * index->dim;
}

// `basis` and `codes` are on the host, and may be NULL.
static BinaryIndex make_index(const Side *side, int bits, const float *basis, const uint8_t *codes) {
    Backend *backend = side->backend;
    const KvCache *cache = &side->cache;
    BinaryIndex index = {cache->sequences, cache->dim, bits, cache->capacity};
    const size_t rows = (size_t)cache->sequences * bits;
    const size_t size = backend->attention->code_bytes(cache->sequences, cache->capacity, bits);
    float *gram = HOST_NEW(float, (rows * bits));
    for (size_t row = 0; basis && row < rows; row++)
        for (int other = 0; other < bits; other++)
            gram[row * bits + other] = (float)dot_floats(basis + row * cache->dim,
                                                         basis + (row / bits * bits + other) * cache->dim, cache->dim);
    index.basis = basis ? uploaded(backend, basis, basis_size(&index) * sizeof(float))
                        : OUTPUT_NEW(backend, float, basis_size(&index));
    index.scan_basis = index.basis;
    index.gram = uploaded(backend, gram, rows * bits * sizeof *gram);
    index.codes = uploaded(backend, case_allocate(size), size);
    index.errors = OUTPUT_NEW(backend, float, (size_t)cache->sequences * cache->capacity);
    if (codes) assert_ok(backend->attention->write_codes(backend, &index, codes, &test_error));
    return index;
}

static uint8_t *draw_codes(Shape shape, int bits) {
    const int bytes = CEIL_DIV(bits, 8);
    const size_t size = (size_t)shape.sequences * shape.keys * bytes;
    uint8_t *codes = HOST_NEW(uint8_t, size);
    for (size_t i = 0; i < size; i++) codes[i] = (uint8_t)draw_below(1 << MIN(8, bits - (int)(i % bytes) * 8));
    return codes;
}

static uint8_t *codes_of(const Side *side, const BinaryIndex *index) {
    uint8_t *codes = HOST_NEW(uint8_t, code_size(index));
    assert_ok(side->backend->attention->read_codes(side->backend, index, codes, &test_error));
    return codes;
}

static float *errors_of(const Side *side, const BinaryIndex *index) {
    return downloaded(side->backend, index->errors, (size_t)index->sequences * index->capacity * sizeof(float));
}

static void take_step(const Side *side, const BinaryIndex *index, ScanKernel scan) {
    assert_ok(
        side->backend->attention->binary_step(side->backend, &side->cache, index, &side->decode, scan, &test_error));
}

static void codes_survive_a_round_trip(void) {
    for (int i = 0; i < SHAPE_COUNT; i++) {
        const Inputs inputs = start_inputs(SHAPES[i], draw_grid);
        const Side side = place_inputs(tested, &inputs);
        const uint8_t *codes = draw_codes(SHAPES[i], bits_for(i));
        const BinaryIndex index = make_index(&side, bits_for(i), NULL, codes);
        assert_memory_equal(codes_of(&side, &index), codes, code_size(&index));
    }
}

// The projections 254, -1 and 0.75 become 127, -1 (away from zero) and 0, so the codes 0 to 7 score
// 126, -128, 128, -126 and the same again.
static void step_scores_codes_as_worked_by_hand(void) {
    const Inputs inputs = {
        .shape = {DTYPE_F32, 1, 1, 1, 8}, .q = (float[]){1}, .k = draw_grid(8), .v = draw_grid(8), .scale = 1};
    Side side = place_inputs(tested, &inputs);
    const BinaryIndex index = make_index(&side, 3, (float[]){254, -1, 0.75F}, (uint8_t[]){0, 1, 2, 3, 4, 5, 6, 7});
    for (ScanKernel scan = SCAN_FAST; scan <= SCAN_POPCOUNT; scan++) {
        set_step(&side, &(Decode){.end = 8, .budget = 3});
        take_step(&side, &index, scan);
        assert_same_lists(selection_of(&side), (int32_t[]){0, 2, 6}, 1, 3);
    }
}

static void compare_steps(const Inputs *inputs, int bits, const uint8_t *codes, int steps) {
    const Shape shape = inputs->shape;
    const float *basis = draw_grid((size_t)shape.sequences * bits * shape.dim);
    Side sides[] = {place_inputs(tested, inputs), place_inputs(reference, inputs)};
    const BinaryIndex indexes[] = {make_index(&sides[0], bits, basis, codes),
                                   make_index(&sides[1], bits, basis, codes)};
    Decode step;
    for (int number = 0; number < steps && draw_step(shape, number, &step); number++) {
        set_step(&sides[1], &step);
        take_step(&sides[1], &indexes[1], SCAN_FAST);
        for (int round = 0; round < 3; round++) {
            set_step(&sides[0], &step);
            if (round == 2) sides[0].decode.output = sides[0].decode.log_sums = NULL;
            take_step(&sides[0], &indexes[0], round == 1 ? SCAN_POPCOUNT : SCAN_FAST);
            assert_same_selection(&sides[0], &sides[1]);
            if (round < 2) assert_same_attention(&sides[0], &sides[1]);
        }
    }
}

static void step_equals_the_reference(void) {
    for (int i = 0; i < SHAPE_COUNT; i++) {
        Inputs inputs = start_inputs(SHAPES[i], draw_grid);
        inputs.softcap = i % 5 == 4 ? 2 : 0;
        compare_steps(&inputs, bits_for(i), draw_codes(SHAPES[i], bits_for(i)), INT32_MAX);
    }
}

// Random codes, all the same, a zero query, two codes with one of them at the end, and one in every 64 keys.
static void step_is_exact_on_long_and_crowded_contexts(void) {
    const Shape shape = {.type = DTYPE_BF16,
                         .sequences = tested_is_gpu() ? 2 : 1,
                         .group = 4,
                         .dim = 128,
                         .keys = tested_is_gpu() ? 150001 : 12001};
    for (int pattern = 0; pattern < 5; pattern++) {
        const Inputs inputs = start_inputs(shape, draw_grid);
        uint8_t *codes = draw_codes(shape, 64);
        for (int i = 0; pattern != 0 && pattern != 2 && i < shape.sequences * shape.keys; i++) {
            const int key = i % shape.keys;
            const bool marked = pattern == 3 ? key > shape.keys * 0.97 : pattern == 4 && key % 64 == 0;
            if (!marked) memset(codes + (size_t)8 * i, 0x5A, 8);
        }
        if (pattern == 2) memset(inputs.q, 0, (size_t)shape.sequences * shape.group * shape.dim * sizeof(float));
        extend_case(", code pattern %d", pattern);
        compare_steps(&inputs, 64, codes, pattern == 0 ? 4 : 2);
    }
}

// Codes of over 2 MB are shared by more blocks than one batch of polls covers.
static void step_is_exact_in_a_team_of_many_blocks(void) {
    const Shape shape = {
        .type = DTYPE_BF16, .sequences = 1, .group = 2, .dim = 16, .keys = tested_is_gpu() ? 300001 : 3001};
    const Inputs inputs = start_inputs(shape, draw_grid);
    compare_steps(&inputs, 64, draw_codes(shape, 64), 2);
}

// The squared errors that the codes and the basis really have, for the keys [first, end), with their sum.
static double check_errors(const Side *side, const BinaryIndex *index, const Inputs *inputs, int first, int end) {
    const float *basis = downloaded(side->backend, index->basis, basis_size(index) * sizeof(float));
    const float *errors = errors_of(side, index);
    const uint8_t *codes = codes_of(side, index);
    const size_t dim = (size_t)index->dim, bytes = CEIL_DIV((size_t)index->bits, 8);
    double *rest = HOST_NEW(double, dim), total = 0;
    for (size_t sequence = 0; sequence < (size_t)index->sequences; sequence++)
        for (int key = first; key < end; key++) {
            const size_t row = sequence * index->capacity + key;
            for (size_t d = 0; d < dim; d++) rest[d] = inputs->k[row * dim + d];
            const double squares = dot_doubles(rest, rest, index->dim);
            for (int bit = 0; bit < index->bits; bit++) {
                const double sign = codes[row * bytes + bit / 8] >> bit % 8 & 1 ? -1 : 1;
                for (size_t d = 0; d < dim; d++) rest[d] -= sign * basis[(sequence * index->bits + bit) * dim + d];
            }
            const double error = dot_doubles(rest, rest, index->dim);
            assert_near(errors[row], error, (tested_is_gpu() ? 1e-2 : 1e-4) * (squares + error));
            total += error;
        }
    return total;
}

static void fit_has_the_residual_of_the_reference(void) {
    for (int i = 0; i < SHAPE_COUNT; i++) {
        const Inputs inputs = start_inputs(SHAPES[i], draw_grid);
        const int bits = bits_for(i), refinements = i % 3 == 2 ? 2 : 0, first = i % 2 * SHAPES[i].keys / 5;
        const size_t size = (size_t)SHAPES[i].sequences * bits * SHAPES[i].dim;
        const float *directions = draw_normal(size);
        double residuals[2];
        vary_case("(%d bits, %d refinements, from key %d)", bits, refinements, first);
        for (int s = 0; s < 2; s++) {
            Backend *backend = s == 0 ? tested : reference;
            const Side side = place_inputs(backend, &inputs);
            const BinaryIndex index = make_index(&side, bits, NULL, NULL);
            const KeyRange keys = cache_keys(&side.cache, first, SHAPES[i].keys - first);
            assert_ok(backend->attention->binary_fit(
                backend, &keys, &index, uploaded(backend, directions, size * sizeof(float)), refinements, &test_error));
            residuals[s] = sqrt(check_errors(&side, &index, &inputs, first, SHAPES[i].keys) / keys.count /
                                keys.sequences / keys.dim);
        }
        assert_near(residuals[0], residuals[1], 0.02);
    }
}

// The direction (1, 0) gives the signs +, + (for zero), - and so the row (2, 1). What is left is (1, 0), (-2, 1)
// and (-1, 1), which (0, -1) splits into +, -, - for the row (4/3, -2/3).
static void fit_goes_as_worked_by_hand(void) {
    float keys[] = {3, 1, 0, 2, -3, 0};
    const Inputs inputs = {.shape = {DTYPE_F32, 1, 1, 2, 3}, .q = keys, .k = keys, .v = keys, .scale = 1};
    const Side side = place_inputs(tested, &inputs);
    const BinaryIndex index = make_index(&side, 2, NULL, NULL);
    const KeyRange range = cache_keys(&side.cache, 0, 3);
    const float *directions = uploaded_as(tested, DTYPE_F32, (float[]){1, 0, 0, -1}, 4);
    assert_ok(tested->attention->binary_fit(tested, &range, &index, directions, 0, &test_error));
    assert_memory_equal(codes_of(&side, &index), ((uint8_t[]){0, 2, 3}), 3);
    assert_rows_near(downloaded(tested, index.basis, 4 * sizeof(float)), (float[]){2, 1, 4 / 3.0F, -2 / 3.0F}, 2, 2,
                     1e-5);
}

// With keys and basis on a grid the arithmetic is exact, so the codes must be equal, and other keys' left alone.
static void encode_equals_the_reference(void) {
    for (int i = 0; i < SHAPE_COUNT; i++) {
        const Inputs inputs = start_inputs(SHAPES[i], draw_grid);
        const int bits = bits_for(i), keys = SHAPES[i].keys;
        const size_t size = (size_t)SHAPES[i].sequences * bits * SHAPES[i].dim;
        float *basis = draw_grid(size);
        for (size_t j = 0; j < size; j++) basis[j] /= 8;
        const uint8_t *codes = draw_codes(SHAPES[i], bits);
        const Side sides[] = {place_inputs(tested, &inputs), place_inputs(reference, &inputs)};
        const struct {
            int first, count, keep_codes, sweeps;
        } ways[] = {{0, MIN(keys, 1500), 0, 0},
                    {keys - 1, 1, 0, 0},
                    {keys / 2, 1, 0, 3},
                    {keys / 3, MIN(CEIL_DIV(keys, 2), 300), 0, 2},
                    {keys / 2, MIN(CEIL_DIV(keys, 3), 300), 1, 1}};
        for (int w = 0; w < COUNT_OF(ways); w++) {
            vary_case("(%d bits, %d keys from %d, keep %d, %d sweeps)", bits, ways[w].count, ways[w].first,
                      ways[w].keep_codes, ways[w].sweeps);
            BinaryIndex indexes[2];
            for (int s = 0; s < 2; s++) {
                indexes[s] = make_index(&sides[s], bits, basis, codes);
                const KeyRange range = cache_keys(&sides[s].cache, ways[w].first, ways[w].count);
                assert_ok(sides[s].backend->attention->binary_encode(sides[s].backend, &range, &indexes[s],
                                                                     ways[w].keep_codes, ways[w].sweeps, &test_error));
            }
            assert_memory_equal(codes_of(&sides[0], &indexes[0]), codes_of(&sides[1], &indexes[1]),
                                code_size(&indexes[0]));
            check_errors(&sides[0], &indexes[0], &inputs, ways[w].first, ways[w].first + ways[w].count);
        }
    }
}

static void transform_equals_the_reference(void) {
    for (int i = 0; i < SHAPE_COUNT; i++) {
        const Inputs inputs = start_inputs(SHAPES[i], draw_normal);
        const size_t channels = (size_t)SHAPES[i].sequences * SHAPES[i].dim;
        const float *center = draw_normal(channels), *matrix = draw_normal(channels * SHAPES[i].dim);
        const int first = SHAPES[i].keys / 4, count = i % 3 == 1 ? 1 : MIN(SHAPES[i].keys - first, 150);
        const float *results[2];
        for (int s = 0; s < 2; s++) {
            Backend *backend = s == 0 ? tested : reference;
            const Side side = place_inputs(backend, &inputs);
            const KeyRange keys = cache_keys(&side.cache, first, count);
            float *to = OUTPUT_NEW(backend, float, (channels * count));
            assert_ok(backend->attention->transform_keys(
                backend, &keys, uploaded_as(backend, DTYPE_F32, center, channels),
                uploaded_as(backend, DTYPE_F32, matrix, channels * keys.dim), to, &test_error));
            results[s] = downloaded(backend, to, channels * count * sizeof *to);
        }
        assert_rows_near(results[0], results[1], SHAPES[i].sequences * count, SHAPES[i].dim,
                         tested_is_gpu() ? 2e-3 : 1e-5);
    }
}

static void moments_equal_the_reference(void) {
    for (int i = 0; i < SHAPE_COUNT; i++) {
        const Inputs inputs = start_inputs(SHAPES[i], draw_grid);
        const size_t sequences = (size_t)SHAPES[i].sequences, dim = (size_t)SHAPES[i].dim, bits = (size_t)bits_for(i);
        const size_t count = sequences * (dim + 1 + bits * bits + bits * dim);
        const uint8_t *codes = draw_codes(SHAPES[i], (int)bits);
        for (int coded = 0; coded < 2; coded++) {
            double *sums[] = {HOST_NEW(double, count), HOST_NEW(double, count)};
            for (int s = 0; s < 2; s++) {
                const Side side = place_inputs(s == 0 ? tested : reference, &inputs);
                const BinaryIndex index = make_index(&side, (int)bits, NULL, codes);
                const KeyRange keys = cache_keys(&side.cache, SHAPES[i].keys / 2, CEIL_DIV(SHAPES[i].keys, 3));
                for (size_t j = 0; j < count; j++) sums[s][j] = 7;
                double *gram = sums[s] + sequences * (dim + 1);
                const KeyMoments moments = {sums[s], sums[s] + sequences * dim, gram, gram + sequences * bits * bits};
                assert_ok(side.backend->attention->key_moments(side.backend, &keys, coded ? &index : NULL, &moments,
                                                               &test_error));
            }
            for (size_t j = 0; j < (coded ? count : sequences * (dim + 1)); j++)
                assert_near(sums[0][j], sums[1][j], 1e-6 * fabs(sums[1][j]));
        }
    }
}

int main(int argc, char **argv) {
    static const KernelTest TESTS[] = {
        KERNEL_TEST(codes_survive_a_round_trip),  KERNEL_TEST(step_scores_codes_as_worked_by_hand),
        KERNEL_TEST(step_equals_the_reference),   KERNEL_TEST(step_is_exact_on_long_and_crowded_contexts),
        KERNEL_TEST(fit_goes_as_worked_by_hand),  KERNEL_TEST(fit_has_the_residual_of_the_reference),
        KERNEL_TEST(encode_equals_the_reference), KERNEL_TEST(transform_equals_the_reference),
        KERNEL_TEST(moments_equal_the_reference), KERNEL_TEST(step_is_exact_in_a_team_of_many_blocks),
    };
    return run_kernel_tests(argc, argv, TESTS, COUNT_OF(TESTS));
}
