#include "engine/base/param.h"
#include "engine/base/settings.h"
#include "tests/check.h"

static const Param BUDGET = {.name = "budget", .type = PARAM_AMOUNT, .low = 1, .high = 1 << 26, .steps = "1%|2%|5%"};
static const Param BITS = {.name = "bits", .type = PARAM_COUNT, .low = 1, .high = 256, .words = "auto"};
static const Param SHARE = {.name = "eas", .type = PARAM_SHARE, .low = 0, .high = 1};

static void assert_spelled(const Param *param, const char *text, const char *expected) {
    char canonical[PARAM_TEXT_SIZE];
    assert_ok(param_parse(param, text, canonical, &test_error));
    assert_string_equal(canonical, expected);
}

static void equal_values_have_one_spelling(void **state) {
    (void)state;
    assert_spelled(&BUDGET, "2k", "2048");
    assert_spelled(&BUDGET, "1.5M", "1572864");
    assert_spelled(&BUDGET, "0.02", "2%");
    assert_spelled(&BUDGET, "02.50%", "2.5%");
    assert_spelled(&BUDGET, "1", "1");
    assert_spelled(&BUDGET, "1.0", "100%");
    assert_spelled(&BUDGET, " 2 % ", "2%");
    assert_spelled(&BUDGET, "0.3333333333333333", "33.3333333%");
    assert_spelled(&BUDGET, "0.30000000000000004", "30%");
    assert_spelled(&BUDGET, "1e-05", "0.001%");
    assert_spelled(&BUDGET, "64.0", "64");
    assert_spelled(&BITS, "Auto ", "auto");
    assert_spelled(&SHARE, "0", "0%");
    assert_spelled(&BITS, "auto", "auto");
}

static void bad_values_are_refused_by_name(void **state) {
    (void)state;
    static const char *const BAD[] = {"",    "0",   "0%",  "-1",  "101%",
                                      "2.5", "1/0", "2KK", "nan", "99999999999999999999999"};
    char canonical[PARAM_TEXT_SIZE];
    for (size_t i = 0; i < sizeof BAD / sizeof *BAD; i++)
        assert_refused(param_parse(&BUDGET, BAD[i], canonical, &test_error), "--budget takes");
    assert_refused(param_parse(&BITS, "257", canonical, &test_error), "from 1 to 256, or auto");
}

static void shares_round_in_exact_arithmetic(void **state) {
    (void)state;
    assert_int_equal(param_amount_up("2%", 10), 1);
    assert_int_equal(param_amount_up("29%", 100), 29);
    assert_int_equal(param_amount_up("7%", 100), 7);
    assert_int_equal(param_amount_up("2%", 10000), 200);
    assert_int_equal(param_amount_down("10%", 200), 20);
    assert_int_equal(param_amount_down("29%", 100), 29);
    assert_int_equal(param_amount_up("4096", 100), 4096);
}

static void arrows_step_from_any_value(void **state) {
    (void)state;
    char stepped[PARAM_TEXT_SIZE];
    assert_true(param_step(&BUDGET, "2%", 1, stepped));
    assert_string_equal(stepped, "5%");
    assert_true(param_step(&BUDGET, "3%", -1, stepped));
    assert_string_equal(stepped, "2%");
    assert_false(param_step(&BUDGET, "5%", 1, stepped));
    assert_false(param_step(&BUDGET, "0.5%", -1, stepped));
}

static void settings_keep_order_and_compare_without_it(void **state) {
    (void)state;
    Settings a = {0}, b = {0};
    assert_ok(settings_set(&a, "bits", "32", &test_error));
    assert_ok(settings_set(&a, "budget", "2%", &test_error));
    assert_ok(settings_set_integer(&a, "bits", 128, &test_error));
    Setting first = {0};
    assert_true(settings_next(&a, &first));
    assert_string_equal(first.value, "128");
    assert_ok(settings_set(&b, "budget", "2%", &test_error));
    assert_false(settings_equal(&b, &a));
    assert_ok(settings_merge(&b, &a, &test_error));
    assert_true(settings_equal(&a, &b));
    settings_remove(&a, "bits");
    assert_int_equal(settings_int(&a, "bits", -1), -1);
    assert_near(settings_number(&a, "budget", 0), 0.02, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_values_have_one_spelling),
        cmocka_unit_test(bad_values_are_refused_by_name),
        cmocka_unit_test(shares_round_in_exact_arithmetic),
        cmocka_unit_test(arrows_step_from_any_value),
        cmocka_unit_test(settings_keep_order_and_compare_without_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
