#include <math.h>

#include "engine/base/dtype.h"
#include "tests/check.h"

static float rounded(DType type, float value) {
    uint32_t stored = 0;
    dtype_from_float(type, &value, 1, &stored, 0);
    dtype_to_float(type, &stored, 0, 1, &value);
    return value;
}

static void every_code_survives_a_round_trip(void **state) {
    (void)state;
    for (DType type = DTYPE_F16; type <= DTYPE_E4M3; type++)
        for (uint32_t code = 0; code < 1U << 8 * dtype_size(type); code++) {
            float value = 0;
            uint32_t again = 0;
            dtype_to_float(type, &code, 0, 1, &value);
            dtype_from_float(type, &value, 1, &again, 0);
            if (!isnan(value)) assert_int_equal(again, code);
        }
}

static void rounding_goes_to_the_nearest_even(void **state) {
    (void)state;
    assert_near(rounded(DTYPE_E4M3, 17), 16, 0);
    assert_near(rounded(DTYPE_E4M3, 19), 20, 0);
    assert_near(rounded(DTYPE_E4M3, -1e9F), -448, 0);
    assert_near(rounded(DTYPE_E4M3, 0x1.8p-9F), 0x1p-8, 0);
    assert_near(rounded(DTYPE_F16, 2049), 2048, 0);
    assert_near(rounded(DTYPE_F16, 0x1.1p-25F), 0x1p-24, 0);
    assert_near(rounded(DTYPE_F16, 65520), INFINITY, 0);
    assert_near(rounded(DTYPE_BF16, 259), 260, 0);
    assert_true(isnan(rounded(DTYPE_E4M3, NAN)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_code_survives_a_round_trip),
        cmocka_unit_test(rounding_goes_to_the_nearest_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
