#include <stdio.h>
#include <string.h>

#include "engine/base/value_list.h"
#include "tests/check.h"

static const char *listed(ParamType type, const char *text) {
    static char joined[256];
    const Param param = {.name = "x", .type = type, .low = 0, .high = type == PARAM_SHARE ? 1 : 1e9, .words = "auto"};
    SCOPED_ARENA(arena);
    ValueList list;
    if (value_list_parse(&param, text, &arena, &list, &test_error) != STATUS_OK) return test_error.message;
    for (int i = 0, used = 0; i < list.count; i++)
        used += snprintf(joined + used, sizeof joined - used, "%s%s", i ? " " : "", list.values[i]);
    return joined;
}

static void lists_and_ranges_are_spelled_canonically(void **state) {
    (void)state;
    assert_string_equal(listed(PARAM_COUNT, "2k,auto,2048,1..3"), "2048 auto 1 2 3");
    assert_string_equal(listed(PARAM_COUNT, "1K..5K:x2"), "1024 2048 4096");
    assert_string_equal(listed(PARAM_SHARE, "0..30%:10%"), "0% 10% 20% 30%");
    assert_string_equal(listed(PARAM_AMOUNT, "0.5%..2%:x2,64..65"), "0.5% 1% 2% 64 65");
    assert_string_equal(listed(PARAM_REAL, "-0..0.3:0.1"), "0 0.1 0.2 0.3");
    assert_string_equal(listed(PARAM_PATH, "../a,b"), "../a b");
    assert_string_equal(listed(PARAM_TEXT, "q=a,k=b"), "q=a,k=b");
}

static void bad_lists_are_refused(void **state) {
    (void)state;
    assert_contains(listed(PARAM_COUNT, "1,,2"), "not ''");
    assert_contains(listed(PARAM_COUNT, "5..1"), "rising range");
    assert_contains(listed(PARAM_COUNT, "1..8:x1"), "rising range");
    assert_contains(listed(PARAM_COUNT, "0..8:x2"), "rising range");
    assert_contains(listed(PARAM_COUNT, "1..8:0"), "rising range");
    assert_contains(listed(PARAM_AMOUNT, "1%..64"), "rising range");
    assert_contains(listed(PARAM_COUNT, "1K..1M"), "give the range a step");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lists_and_ranges_are_spelled_canonically),
        cmocka_unit_test(bad_lists_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
