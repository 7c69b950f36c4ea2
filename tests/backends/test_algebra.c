// The kernels of engine/kernels/algebra.h.
#include <math.h>

#include "tests/backends/harness.h"

enum { SEQUENCES = 3 };

typedef struct {
    int rows, columns, terms;
    DType type; // of the right operand, the addend and the result
    bool turned_left, turned_right;
} ProductCase;

static Matrix placed(Backend *backend, DType type, const float *values, int rows, int columns, bool turned) {
    void *data = uploaded_as(backend, type, values, (size_t)SEQUENCES * rows * columns);
    const int lines = turned ? columns : rows, length = turned ? rows : columns;
    const Matrix stored = matrix_of(data, type, lines, length);
    return turned ? matrix_transposed(stored) : stored;
}

static float *values_of(Backend *backend, Matrix matrix) {
    const size_t count = (size_t)SEQUENCES * matrix.rows * matrix.columns;
    float *values = HOST_NEW(float, count);
    dtype_to_float(matrix.type, downloaded(backend, matrix.data, count * dtype_size(matrix.type)), 0, count, values);
    return values;
}

// On a grid the sums are exact. The result overwrites the addend.
static void products_equal_the_reference(void) {
    static const ProductCase CASES[] = {
        {1, 1, 1, DTYPE_F32},
        {65, 128, 1001, DTYPE_F32, .turned_left = true},
        {1, 13, 5000, DTYPE_BF16},
        {300, 130, 33, DTYPE_F16, .turned_right = true},
        {7, 9, 300, DTYPE_F32, .turned_left = true, .turned_right = true},
    };
    for (const ProductCase *each = CASES; each < CASES + COUNT_OF(CASES); each++) {
        start_case("%d x %d x %d", each->rows, each->terms, each->columns);
        const float *left = draw_grid((size_t)SEQUENCES * each->rows * each->terms);
        const float *right = draw_grid((size_t)SEQUENCES * each->terms * each->columns);
        const float *addend = draw_grid((size_t)SEQUENCES * each->rows * each->columns);
        const float *results[2];
        for (int s = 0; s < 2; s++) {
            Backend *backend = s == 0 ? tested : reference;
            Product product = {
                .sequences = SEQUENCES,
                .left = placed(backend, DTYPE_F32, left, each->rows, each->terms, each->turned_left),
                .right = placed(backend, each->type, right, each->terms, each->columns, each->turned_right),
                .to = placed(backend, each->type, addend, each->rows, each->columns, false),
                .scale = -0.5F,
            };
            product.addend = product.to;
            assert_ok(backend->attention->multiply(backend, &product, &test_error));
            results[s] = values_of(backend, product.to);
        }
        assert_rows_near(results[0], results[1], SEQUENCES, each->rows * each->columns, 0);
    }
}

static float *eliminated(Backend *backend, Elimination job, const float *matrix, int size, const float *right,
                         int columns) {
    job.sequences = SEQUENCES;
    job.matrix = placed(backend, DTYPE_F32, matrix, size, size, false);
    if (right) job.right = placed(backend, DTYPE_F32, right, size, columns, false);
    job.to = matrix_of(OUTPUT_NEW(backend, float, (SEQUENCES * size * columns)), DTYPE_F32, size, columns);
    assert_ok(backend->attention->eliminate(backend, &job, &test_error));
    return values_of(backend, job.to);
}

// The three matrices are regular, singular and zero.
static void eliminations_go_as_worked_by_hand(void) {
    const float matrices[] = {4, 2, 2, 10, 4, 2, 2, 1, 0, 0, 0, 0}, right[] = {8, 22, 12, 5, 2, 3};
    assert_rows_near(eliminated(tested, (Elimination){0}, matrices, 2, NULL, 2),
                     (float[]){2, 1, 0, 3, 2, 1, 0, 0, 0, 0, 0, 0}, 1, 12, 1e-6);
    assert_rows_near(eliminated(tested, (Elimination){.ridge = 4, .ridged = 1}, matrices, 2, right, 1),
                     (float[]){9 / 19.0F, 40 / 19.0F, 0.5F, 4, 0.5F, 0}, 1, 6, 1e-6);
    const Elimination normalising = {.normalised = true, .ridge = 3, .ridged = 2};
    const float *factors = eliminated(tested, normalising, matrices, 2, NULL, 2);
    assert_near(factors[0], sqrt(4 / 7.0 + 3), 1e-6);
    assert_rows_near(factors + 8, (float[]){2, 0, 0, 2}, 1, 4, 1e-6);
}

// The largest does not fit in a GPU's shared memory.
static void eliminations_equal_the_reference(void) {
    static const int SIZES[] = {1, 33, 65, 128, 200};
    for (int i = 0; i < COUNT_OF(SIZES); i++) {
        const int size = SIZES[i], columns = 70;
        start_case("size %d", size);
        const float *rows = draw_normal((size_t)SEQUENCES * size * size);
        const float *right = draw_normal((size_t)SEQUENCES * size * columns);
        Product gram = {.sequences = SEQUENCES, .left = placed(tested, DTYPE_F32, rows, size, size, false), .scale = 1};
        gram.right = matrix_transposed(gram.left);
        gram.to = placed(tested, DTYPE_F32, rows, size, size, false);
        assert_ok(tested->attention->multiply(tested, &gram, &test_error));
        const float *matrix = values_of(tested, gram.to);
        const Elimination job = {.normalised = i % 2, .ridge = 0.1F, .ridged = size};
        assert_rows_near(eliminated(tested, job, matrix, size, right, columns),
                         eliminated(reference, job, matrix, size, right, columns), SEQUENCES, size * columns, 1e-6);
        assert_rows_near(eliminated(tested, job, matrix, size, NULL, size),
                         eliminated(reference, job, matrix, size, NULL, size), SEQUENCES, size * size, 1e-6);
    }
}

static void signs_are_the_codes_first_bits(void) {
    enum { KEYS = 150, BITS = 40, TAKEN = 38, BYTES = BITS / 8 };
    uint8_t *codes = HOST_NEW(uint8_t, (SEQUENCES * KEYS * BYTES));
    for (int i = 0; i < SEQUENCES * KEYS * BYTES; i++) codes[i] = (uint8_t)draw_below(256);
    const size_t size = tested->attention->code_bytes(SEQUENCES, KEYS, BITS);
    const BinaryIndex index = {
        .sequences = SEQUENCES, .bits = BITS, .capacity = KEYS, .codes = uploaded(tested, case_allocate(size), size)};
    const Matrix whole = placed(tested, DTYPE_F32, HOST_NEW(float, (SEQUENCES * KEYS * BITS)), KEYS, BITS, false);
    const Matrix corner = matrix_corner(whole, KEYS, TAKEN);
    assert_ok(tested->attention->write_codes(tested, &index, codes, &test_error));
    assert_ok(tested->attention->code_signs(tested, &index, &corner, &test_error));
    const float *signs = values_of(tested, whole);
    for (int i = 0; i < SEQUENCES * KEYS * BITS; i++)
        assert_near(signs[i], i % BITS >= TAKEN ? 0 : codes[i / 8] >> i % 8 & 1 ? -1 : 1, 0);
}

int main(int argc, char **argv) {
    static const KernelTest TESTS[] = {
        KERNEL_TEST(products_equal_the_reference),
        KERNEL_TEST(eliminations_go_as_worked_by_hand),
        KERNEL_TEST(eliminations_equal_the_reference),
        KERNEL_TEST(signs_are_the_codes_first_bits),
    };
    return run_kernel_tests(argc, argv, TESTS, COUNT_OF(TESTS));
}
