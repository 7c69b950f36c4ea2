// sweep, merge, recommend and experiment, through the real program.
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "db/store.h"
#include "engine/base/numbers.h"
#include "experiments/study.h"
#include "tests/app/program.h"
#include "tests/check.h"
#include "tests/scratch.h"
#include "views/format.h"

#define SMALL "gen:needle", "--keys", "512", "--dim", "32", "--queries", "4", "--timing", "off"
#define FORTY_RUNS "sweep", SMALL, "--seed", "1..2", "--bits", "16,32", "--budget", "10..100:10"

static int count_runs(const char *filter) {
    return (int)json_array_size(KEYSIEVE_JSON("runs", filter));
}

// Every run of one list is in the other once, with the same metrics.
static void assert_same_rows(json_t *a, json_t *b) {
    assert_int_equal(json_array_size(a), json_array_size(b));
    for (size_t i = 0; i < json_array_size(a); i++) {
        int twins = 0;
        for (size_t j = 0; j < json_array_size(b); j++)
            twins += json_equal(json_at(json_array_get(a, i), "params"), json_at(json_array_get(b, j), "params")) &&
                     json_equal(json_at(json_array_get(a, i), "metrics"), json_at(json_array_get(b, j), "metrics"));
        assert_int_equal(twins, 1);
    }
}

static void a_hundred_budgets_cost_one_index(void **state) {
    (void)state;
    assert_int_equal(json_array_size(KEYSIEVE_JSON("sweep", SMALL, "--budget", "1..100")), 100);
    assert_int_equal(count_runs("index=built"), 1);
}

static void lists_apply_only_where_they_matter(void **state) {
    (void)state;
    const double first = json_number_at(KEYSIEVE_JSON("run", SMALL, "--method", "dense"), "id");
    json_t *runs =
        KEYSIEVE_JSON("sweep", SMALL, "--method", "dense,topk,binarypc", "--bits", "8,16", "--budget", "8,9");
    assert_int_equal(json_array_size(runs), 1 + 2 + 4);
    assert_near(json_number_at(runs, "0.id"), first, 0);
    assert_usage_error("--top-k does not apply", "sweep", SMALL, "--top-k", "1,2");
    assert_usage_error("not '300'", "sweep", SMALL, "--bits", "8,300");
    assert_usage_error("over the limit", "sweep", SMALL, "--seed", "1..1000", "--budget", "1..101");
    assert_usage_error("No such file", "sweep", SMALL, scratch_path("absent"));
    assert_usage_error("--shard takes", "sweep", SMALL, "--shard", "0/2");
    assert_int_equal(count_runs("id>0"), 7);
}

static void a_changed_file_is_run_again(void **state) {
    (void)state;
    const char *path = scratch_path("workload.safetensors");
    for (int round = 1; round <= 2; round++) {
        assert_int_equal(KEYSIEVE("generate", "gen:needle", "--keys", round == 1 ? "100" : "101", "-o", path).status,
                         0);
        assert_near(json_number_at(KEYSIEVE_JSON("sweep", path, "--timing", "off"), "0.id"), round, 0);
        assert_near(json_number_at(KEYSIEVE_JSON("sweep", path, "--timing", "off"), "0.id"), round, 0);
    }
}

static void a_failed_point_is_recorded_once_and_the_rest_go_on(void **state) {
    (void)state;
    for (int round = 0; round < 2; round++) {
        const ProgramRun outcome = KEYSIEVE("sweep", SMALL, "--kv-heads", "3,2", "--sink", "4", "--budget", "2,8");
        assert_int_equal(outcome.status, 2);
        assert_contains(outcome.err, "3 of 4 runs failed; the first: --heads 4 is not a multiple");
        assert_contains(outcome.out, "failure");
        assert_int_equal(count_runs("failure~"), 3);
        assert_int_equal(count_runs("mass>0"), 1);
    }
}

static void wait_for_a_run(const char *database) {
    for (int64_t id = 0; !id; usleep(1000)) {
        Store *store = NULL;
        assert_ok(store_open(database, &store, &test_error));
        assert_ok(store_find_newest(store, "origin", "sweep", &id, &test_error));
        store_close(store);
    }
}

static void a_killed_or_sharded_sweep_ends_with_the_same_rows(void **state) {
    (void)state;
    json_t *whole = KEYSIEVE_JSON(FORTY_RUNS);
    const char *killed = scratch_path("killed.db"), *merged = scratch_path("merged.db");
    const pid_t child = program_start(WORDS(FORTY_RUNS, "--db", killed));
    wait_for_a_run(killed);
    kill(child, SIGKILL);
    program_wait(child);
    assert_contains(KEYSIEVE(FORTY_RUNS, "--db", killed).err, "stored already");
    assert_same_rows(whole, KEYSIEVE_JSON("runs", "--db", killed));

    static const char *const SHARDS[] = {"1/3", "2/3", "3/3"};
    const char *parts[] = {scratch_path("1.db"), scratch_path("it's 2.db"), scratch_path("3.db")};
    for (int i = 0; i < COUNT_OF(SHARDS); i++) KEYSIEVE_JSON(FORTY_RUNS, "--shard", SHARDS[i], "--db", parts[i]);
    assert_near(json_number_at(KEYSIEVE_JSON("merge", parts[0], parts[1], parts[2], parts[0], "--db", merged), "added"),
                40, 0);
    assert_near(json_number_at(KEYSIEVE_JSON("merge", killed, merged, "--db", merged), "added"), 0, 0);
    assert_same_rows(whole, KEYSIEVE_JSON("runs", "--db", merged));
    assert_true(json_equal(KEYSIEVE_JSON("show", "2", "--db", parts[0]), KEYSIEVE_JSON("show", "2", "--db", merged)));
    assert_usage_error("no database", "merge", scratch_path("absent.db"));
    assert_usage_error("not a database", "merge", TEST_DATA "/same/plain.npz");
}

static void the_recommendation_is_cheapest_and_confirmed_on_other_queries(void **state) {
    (void)state;
#define SEARCH                                                                                                         \
    "recommend", "sample:smollm2", "--queries", "8", "--method", "binarypc", "--bits", "16,64", "--fit", "greedy"
    json_t *found = KEYSIEVE_JSON(SEARCH, "--require", "mass>=0.9");
    assert_near(json_number_at(found, "choice.bits"), 64, 0);
    assert_true(json_number_at(found, "confirmation.0.metrics.mass") >= 0.9);
    assert_near(json_number_at(found, "confirmation.0.params.queries"), 4, 0);
    assert_null(json_at(found, "confirmation.0.params.skip-queries"));
    assert_near(json_number_at(found, "frontier.0.params.skip-queries"), 4, 0);
    assert_near(json_number_at(found, "dense_layers.0"), 8, 0);
    assert_contains(KEYSIEVE(SEARCH, "--require", "mass>=0.9").out, "mass kept  bytes read\n");
    assert_true(json_is_null(json_at(KEYSIEVE_JSON(SEARCH, "--require", "mass>=0.9", "--budget", "1,2"), "choice")));
    assert_contains(KEYSIEVE(SEARCH, "--require", "mass>=0.9", "--budget", "1,2").out, "Nothing qualifies");
    json_t *generated = KEYSIEVE_JSON("recommend", SMALL, "--method", "topk", "--require", "mass>0.5");
    assert_near(json_number_at(generated, "confirmation.0.params.seed"), 2, 0);
    assert_near(json_number_at(KEYSIEVE_JSON(SEARCH, "--require", "mass>0", "--sink", "4", "--budget", "1..9"),
                               "choice.budget"),
                4, 0);
    assert_usage_error("do not fit", SEARCH, "--require", "mass>0", "--sink", "4", "--budget", "1..3");
    assert_usage_error("needs a requirement", SEARCH);
    assert_usage_error("compares a metric", SEARCH, "--require", "mess>0.9");
    assert_usage_error("does not report needle_recall", SEARCH, "--require", "needle_recall>0.9");
    assert_usage_error("nothing to recommend", "recommend", "sample:indexer", "--require", "mass>0.9");
}

static void a_requirement_may_bound_the_budget_from_both_sides(void **state) {
    (void)state;
    json_t *found = KEYSIEVE_JSON("recommend", "gen:needle", "--keys", "4K", "--queries", "8", "--method", "topk",
                                  "--require", "mass>=0.7, keys_read<=100");
    assert_true(json_number_at(found, "confirmation.0.metrics.mass") >= 0.7);
    assert_in_range((int)json_number_at(found, "confirmation.0.metrics.keys_read"), 1, 100);
}

#define ON_SAMPLE                                                                                                      \
    "recommend", "sample:smollm2", "--method", "quest", "--budget", "5%,10%,20%,30%", "--require", "mass>=0.85"

static void skipped_queries_are_neither_searched_nor_confirmed_on(void **state) {
    (void)state;
    json_t *found = KEYSIEVE_JSON(ON_SAMPLE, "--queries", "32", "--skip-queries", "16", "--layer", "18,27");
    assert_near(json_number_at(found, "frontier.0.params.queries"), 16, 0);
    assert_near(json_number_at(found, "frontier.0.params.skip-queries"), 32, 0);
    assert_near(json_number_at(found, "confirmation.0.params.queries"), 16, 0);
    assert_near(json_number_at(found, "confirmation.0.params.skip-queries"), 16, 0);
    assert_string_equal(json_text_at(found, "confirmation.0.params.layer"), "18,27");
}

static void the_price_includes_the_layers_that_are_kept_dense(void **state) {
    (void)state;
    json_t *found = KEYSIEVE_JSON(ON_SAMPLE, "--queries", "8");
    assert_int_equal(json_array_size(json_at(found, "dense_layers")), 1);
    assert_near(json_number_at(found, "dense_layers.0"), 8, 0);
    const double sparse = json_number_at(found, "sparse_cost"), dense = json_number_at(found, "dense_cost");
    assert_near(sparse, json_number_at(found, "confirmation.0.metrics.bytes_read"), 1e-6);
    // The dense layer's bytes are those of the confirming queries, which see a few more keys than the average query.
    const double cost = json_number_at(found, "cost");
    assert_near(cost, (2 * sparse + dense) / 3, 1e-3 * cost);
    assert_contains(KEYSIEVE(ON_SAMPLE, "--queries", "8").out,
                    label_of("%s, against", format_value(UNIT_BYTES, cost).text).text);
}

static void every_experiment_runs_at_a_small_size(void **state) {
    (void)state;
    const char *basis = scratch_path("basis.safetensors"), *table = scratch_path("figure.csv");
    assert_int_equal(KEYSIEVE("calibrate", "gen:needle", "--keys", "256", "--dim", "32", "-o", basis).status, 0);
    Study study;
    int count = 0;
    for (; study_at(count, &study); count++) {
        if (strncmp(study.workload, "model:", strlen("model:")) == 0) continue; // tests/python runs those.
        const bool is_indexer = strstr(study.workload, "indexer") != NULL;
        const char *seeds = strstr("needles hash-length safeguard", study.name) ? "--fit-seed" : "--seed";
        unlink(table);
        const ProgramRun outcome =
            KEYSIEVE("experiment", study.name, is_indexer ? "gen:indexer" : "gen:needle", "--keys", "256", "--dim",
                     "32", "--queries", "2", is_indexer ? "--top-k" : "--batch", is_indexer ? "8" : "1",
                     study.joins ? "--basis" : seeds, study.joins ? basis : "1", "-o", table);
        if (outcome.status) fail_msg("%s: %s", study.name, outcome.err);
        assert_non_null(strchr(scratch_read(table, NULL), '\n'));
    }
    assert_int_equal(json_array_size(KEYSIEVE_JSON("experiment")), count);
    assert_usage_error("needs --basis", "experiment", "basis");
    assert_usage_error("no experiment 'none'", "experiment", "none");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_hundred_budgets_cost_one_index, program_use_new_database),
        cmocka_unit_test_setup(lists_apply_only_where_they_matter, program_use_new_database),
        cmocka_unit_test_setup(a_changed_file_is_run_again, program_use_new_database),
        cmocka_unit_test_setup(a_failed_point_is_recorded_once_and_the_rest_go_on, program_use_new_database),
        cmocka_unit_test_setup(a_killed_or_sharded_sweep_ends_with_the_same_rows, program_use_new_database),
        cmocka_unit_test(the_recommendation_is_cheapest_and_confirmed_on_other_queries),
        cmocka_unit_test(a_requirement_may_bound_the_budget_from_both_sides),
        cmocka_unit_test(skipped_queries_are_neither_searched_nor_confirmed_on),
        cmocka_unit_test(the_price_includes_the_layers_that_are_kept_dense),
        cmocka_unit_test(every_experiment_runs_at_a_small_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
