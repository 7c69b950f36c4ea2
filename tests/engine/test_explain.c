// An explanation must agree with the run that it explains.
#include <math.h>

#include "engine/methods/method.h"
#include "engine/replay/engine.h"
#include "tests/check.h"
#include "tests/views/examples.h"

static const char SMALL[] = "keys=1024 heads=1 queries=1 needle-length=1 timing=off";

static int start(void **state) {
    assert_ok(engine_create(NULL, (Engine **)state, &test_error));
    return 0;
}

static int stop(void **state) {
    engine_destroy(*state);
    return examples_free(state);
}

static Status run(Engine *engine, const char *settings, const RunOptions *options, Result *result) {
    return engine_run(engine, &example_run(label_of("%s %s", SMALL, settings).text, "")->params, options, result,
                      &test_error);
}

static double retention(Engine *engine, const char *settings, double budget) {
    SCOPED_RESULT(result);
    assert_ok(run(engine, label_of("%s budget=%.0f", settings, budget).text, NULL, &result));
    return result_number(&result, "needle_recall");
}

static void each_rank_is_the_budget_at_which_a_run_first_keeps_the_needle(void **state) {
    static const char *const RANKS[][2] = {
        {"true_rank", "method=topk"}, {"method_rank", "bits=8 eas=0%"}, {"least_budget", "bits=8"}};
    SCOPED_RESULT(why);
    assert_ok(run(*state, "strength=-6 bits=8 budget=1", &(RunOptions){.explain = true, .focus.head = -1}, &why));
    assert_near(result_number(&why, "needle"), 1, 0);
    assert_near(result_number(&why, "chosen"), 0, 0);
    for (int i = 0; i < 3; i++) {
        const Label settings = label_of("strength=-6 %s", RANKS[i][1]);
        const double rank = result_number(&why, RANKS[i][0]);
        assert_near(retention(*state, settings.text, rank), 1, 0);
        assert_near(retention(*state, settings.text, rank - 1), 0, 0);
    }
}

static void the_strips_hold_the_mass_of_the_run(void **state) {
    SCOPED_RESULT(why);
    SCOPED_RESULT(result);
    assert_ok(run(*state, "budget=128", &(RunOptions){.explain = true}, &why));
    assert_ok(run(*state, "budget=128", NULL, &result));
    const Series *kept = result_series(&why, "strip_kept"), *lost = result_series(&why, "strip_lost");
    double all = 0, chosen = 0;
    for (int i = 0; i < kept->count; i++) {
        all += kept->y[i] + lost->y[i];
        chosen += result_series(&why, "strip_chosen")->y[i] * 1024 / kept->count;
    }
    assert_near(all, 1, 1e-3);
    assert_near(chosen, 128, 1e-9);
    assert_near(result_number(&why, "head_mass"), result_number(&result, "mass"), 1e-3);
}

static void the_safeguard_holds_the_keys_of_largest_error(void **state) {
    SCOPED_RESULT(why);
    assert_ok(run(*state, "budget=10", &(RunOptions){.explain = true}, &why));
    const double rank = result_number(&why, "error_rank");
    assert_true((result_number(&why, "error_ratio") >= 1) == (rank <= 512));
    assert_ok(run(*state, label_of("eas=100%% budget=%.0f", rank).text, &(RunOptions){.explain = true}, &why));
    assert_near(result_number(&why, "protected"), 1, 0);
    assert_near(result_number(&why, "protected_keys"), rank, 0);
    assert_refused(run(*state, "", &(RunOptions){.explain = true, .focus.head = 1}, &why), "no head 1");
}

static void dense_attention_loses_nothing(void **state) {
    SCOPED_RESULT(why);
    assert_ok(run(*state, "method=dense", &(RunOptions){.explain = true}, &why));
    assert_near(result_number(&why, "chosen"), 1, 0);
    assert_true(isnan(result_number(&why, "method_rank")));
}

static void every_method_that_runs_is_explained_as_it_ran(void **state) {
    int explained = 0;
    for (int i = 0; method_at(i); i++) {
        const Label settings = label_of("method=%s budget=64", method_at(i)->name);
        SCOPED_RESULT(why);
        SCOPED_RESULT(result);
        if (run(*state, settings.text, NULL, &result) != STATUS_OK) continue; // an indexer, or one that needs a file
        assert_ok(run(*state, settings.text, &(RunOptions){.explain = true}, &why));
        assert_near(result_number(&why, "chosen"), result_number(&result, "needle_recall"), 1e-9);
        assert_near(result_number(&why, "head_mass"), result_number(&result, "mass"), 1e-3);
        explained++;
    }
    assert_true(explained >= 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_rank_is_the_budget_at_which_a_run_first_keeps_the_needle),
        cmocka_unit_test(the_strips_hold_the_mass_of_the_run),
        cmocka_unit_test(the_safeguard_holds_the_keys_of_largest_error),
        cmocka_unit_test(every_method_that_runs_is_explained_as_it_ran),
        cmocka_unit_test(dense_attention_loses_nothing),
    };
    return cmocka_run_group_tests(tests, start, stop);
}
