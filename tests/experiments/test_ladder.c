// The rungs of a model's search and its budgets by layer, on replays that are made up.
#include "engine/base/numbers.h"
#include "experiments/model/ladder.h"
#include "tests/check.h"

static Status keep(void *context, const Settings *given, Settings *resolved, Error *error) {
    (void)context, (void)error;
    *resolved = *given;
    return STATUS_OK;
}

static void layers_get_budgets_by_what_they_gain(void **state) {
    (void)state;
    // Layer 3 gains much from each key, and layers 5 and 9 hardly anything.
    static double errors[4][3] = {{0.8, 0.02, 0.02}, {0.4, 0.01, 0.01}, {0.2, 0.01, 0.01}, {0.2, 0.01, 0.01}};
    static double costs[4][3] = {{100, 100, 100}, {200, 200, 200}, {400, 400, 400}, {800, 800, 800}};
    static const char *budgets[] = {"1%", "2%", "4%", "8%"};
    Rung trials[4];
    for (int i = 0; i < COUNT_OF(trials); i++)
        trials[i] = (Rung){.budget = i,
                           .error = (errors[i][0] + 2 * errors[i][1]) / 3,
                           .cost = costs[i][0],
                           .keys = costs[i][0],
                           .layer_errors = errors[i],
                           .layer_costs = costs[i]};
    SCOPED(ladder_free)
    Ladder ladder = {.budgets = {.count = 4, .values = budgets},
                     .request = &(RecommendRequest){.cost = "bytes_read"},
                     .layer_count = 3,
                     .layer_numbers = (int[]){3, 5, 9},
                     .dense_cost = 1e4,
                     .trials = trials};
    Settings setting = {0};
    assert_ok(settings_set(&setting, "source", "gen:needle", &test_error));
    assert_ok(sweep_combine(&ladder.candidates, &setting, &(Resolver){keep, NULL}, &test_error));
    assert_ok(ladder_finish(&ladder, &test_error));
    assert_int_equal(ladder.count, 3); // The last budget costs more and gains nothing.

    double saving = 0;
    assert_ok(ladder_allot(&ladder, ladder.rungs[2], &setting, &saving, &test_error));
    assert_string_equal(settings_get(&setting, "budget"), "2%");
    assert_string_equal(settings_get(&setting, "by-layer"), "3:budget=4%");
    assert_near(saving, 1.0 / 3, 1e-9);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(layers_get_budgets_by_what_they_gain)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
