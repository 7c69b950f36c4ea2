#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "db/sql.h"
#include "tests/check.h"
#include "tests/db/example_run.h"
#include "tests/scratch.h"

static int open_five_runs(void **state) {
    assert_ok(store_open(scratch_path("five.db"), (Store **)state, &test_error));
    for (int number = 1; number <= 5; number++) example_run_save(*state, number);
    return 0;
}

static int close_store(void **state) {
    store_close(*state);
    return 0;
}

static void a_run_comes_back_whole(void **state) {
    SCOPED_RESULT(result);
    int64_t bits = 0;
    example_run_check(*state, 4);
    assert_refused(store_load(*state, 6, &result, &test_error), "no run 6");
    assert_ok(sql_integer(*state, "SELECT bits FROM results WHERE recall = 0.03 AND budget = '1'", &bits, &test_error));
    assert_int_equal(bits, 3);
}

// The ids as the digits of one number.
static int find(Store *store, int limit, const char *first, const char *second) {
    SCOPED_ARENA(arena);
    RunIds found;
    const RunQuery query = {(const char *[]){first, second}, (first != NULL) + (second != NULL), limit};
    if (store_find(store, &query, &arena, &found, &test_error) != STATUS_OK) return -1;
    int digits = 0;
    for (int i = 0; i < found.count; i++) digits = 10 * digits + (int)found.ids[i];
    return digits;
}

static void filters_pick_runs(void **state) {
    Store *store = *state;
    assert_int_equal(find(store, 0, NULL, NULL), 54321);
    assert_int_equal(find(store, 2, "bits!=5", NULL), 43);
    assert_int_equal(find(store, 0, "recall>0.02", "recall <= 4%"), 43);
    assert_int_equal(find(store, 0, "budget=0.02", "bits<4"), 2);
    assert_int_equal(find(store, 0, "budget=1", "id>=3"), 53);
    assert_int_equal(find(store, 0, "budget=100%", NULL), 0);
    assert_int_equal(find(store, 0, "id=1,4", "device=a card"), 41);
    assert_int_equal(find(store, 0, "source=" HOSTILE_TEXT, "source~DROP"), 54321);
    assert_int_equal(find(store, 0, "source=' OR 1=1 --", NULL), 0);
    assert_int_equal(find(store, 0, "mass<1", NULL), 0);
    assert_int_equal(find(store, 0, "tag=best", "note~x"), 0);
    assert_int_equal(find(store, 0, "recall>high", NULL), -1);
    assert_contains(test_error.message, "not a number");
    assert_int_equal(find(store, 0, "bits", NULL), -1);
    assert_contains(test_error.message, "reads like");
}

static void assert_left_alone(const char *path, const char *cause) {
    size_t size = 0, later_size = 0;
    const char *before = scratch_read(path, &size);
    Store *store = NULL;
    assert_refused(store_open(path, &store, &test_error), cause);
    assert_memory_equal(scratch_read(path, &later_size), before, size);
    assert_int_equal(later_size, size);
}

static const char *database_after(const char *name, const char *sql) {
    Store *store = NULL;
    assert_ok(store_open(scratch_path(name), &store, &test_error));
    assert_ok(sql_execute(store, sql, &test_error));
    store_close(store);
    return scratch_path(name);
}

static void other_files_are_refused_and_left_alone(void **state) {
    size_t size = 0;
    Store *store = NULL;
    assert_left_alone(scratch_write("notes.txt", "three years of notes", 20), "not a database");
    assert_left_alone(scratch_write("x.txt", "x", 1), "not a database");
    assert_left_alone(database_after("foreign.db", "PRAGMA application_id = 7"), "another program");
    assert_left_alone(database_after("newer.db", "PRAGMA user_version = 2"), "newer keysieve");
    char *bytes = scratch_read(store_path(*state), &size);
    assert_left_alone(scratch_write("cut.db", bytes, size / 2), "malformed");
    assert_refused(store_open(scratch_path("no/folder.db"), &store, &test_error), "No such file");
}

static void the_path_follows_the_environment(void **state) {
    (void)state;
    static const char *const STEPS[][3] = {{"HOME", "home", "home/.local/share/keysieve/runs.db"},
                                           {"XDG_DATA_HOME", "data", "data/keysieve/runs.db"},
                                           {"KEYSIEVE_DB", "named.db", "named.db"}};
    unsetenv("XDG_DATA_HOME");
    unsetenv("KEYSIEVE_DB");
    for (int i = 0; i < 3; i++) {
        Store *store = NULL;
        setenv(STEPS[i][0], scratch_path(STEPS[i][1]), true);
        assert_ok(store_open(NULL, &store, &test_error));
        assert_string_equal(store_path(store), scratch_path(STEPS[i][2]));
        store_close(store);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_comes_back_whole),
        cmocka_unit_test(filters_pick_runs),
        cmocka_unit_test(other_files_are_refused_and_left_alone),
        cmocka_unit_test(the_path_follows_the_environment),
    };
    return cmocka_run_group_tests(tests, open_five_runs, close_store);
}
