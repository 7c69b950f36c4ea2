#include <poll.h>

#include "experiments/worker.h"
#include "tests/check.h"
#include "tests/scratch.h"
#include "tests/views/examples.h"

static int start(void **state) {
    static int databases;
    assert_ok(worker_start(scratch_path(label_of("%d.db", databases++).text), NULL, (Worker **)state, &test_error));
    return 0;
}

static int stop(void **state) {
    worker_stop(*state);
    return examples_free(state);
}

static Task task_of(TaskKind kind, const char *settings) {
    return (Task){kind, example_run(settings, "")->params, "test"};
}

// NULL once the worker is idle.
static TaskOutcome *next_outcome(Worker *worker) {
    for (;;) {
        TaskOutcome *outcome = worker_take(worker);
        if (outcome || !worker_state(worker).busy) return outcome;
        assert_int_equal(poll(&(struct pollfd){worker_descriptor(worker), POLLIN}, 1, 60000), 1);
    }
}

static void tasks_come_back_in_order_and_a_failure_stops_none(void **state) {
    const Task glance = task_of(TASK_PREVIEW, "keys=256"), broken = task_of(TASK_RUN, "keys=256 bits=999");
    const Task run = task_of(TASK_RUN, "keys=256");
    assert_ok(worker_submit(*state, (const Task *[]){&glance, &broken, &run, &run}, 4, &test_error));
    TaskOutcome *outcomes[] = {NULL, NULL, NULL};
    for (int i = 0; i < 3; i++) assert_non_null(outcomes[i] = next_outcome(*state));
    assert_null(next_outcome(*state));
    assert_int_equal(outcomes[0]->result.id, 0);
    assert_int_equal(outcomes[0]->result.timings.count, 0);
    assert_int_equal(outcomes[1]->status, STATUS_BAD_INPUT);
    assert_contains(outcomes[1]->error.message, "--bits");
    assert_int_equal(outcomes[2]->key, task_key(&run));
    assert_int_equal(outcomes[2]->result.id, 1);
    assert_true(settings_is(&outcomes[2]->result.facts, "origin", "test"));
    assert_near(result_number(&outcomes[0]->result, "mass"), result_number(&outcomes[2]->result, "mass"), 0);
    for (int i = 0; i < 3; i++) task_outcome_free(outcomes[i]);
}

// Starts a task that would take minutes, and waits until it reports.
static void start_long_task(Worker *worker) {
    const Task slow = task_of(TASK_RUN, "keys=65536 queries=16384 backend=reference");
    assert_ok(worker_submit(worker, (const Task *[]){&slow}, 1, &test_error));
    assert_int_equal(poll(&(struct pollfd){worker_descriptor(worker), POLLIN}, 1, 60000), 1);
}

static void the_latest_request_wins_and_the_cancelled_one_is_not_stored(void **state) {
    const Task quick = task_of(TASK_SCORE, "keys=256");
    start_long_task(*state);
    assert_ok(worker_submit(*state, (const Task *[]){&quick}, 1, &test_error));
    TaskOutcome *outcome = next_outcome(*state);
    assert_int_equal(outcome->key, task_key(&quick));
    assert_int_equal(outcome->result.id, 1);
    assert_null(next_outcome(*state));
    task_outcome_free(outcome);
}

static void an_empty_list_cancels(void **state) {
    start_long_task(*state);
    assert_ok(worker_submit(*state, NULL, 0, &test_error));
    assert_null(next_outcome(*state));
}

static void a_key_follows_the_values_and_not_their_order(void **state) {
    const Task first = task_of(TASK_RUN, "bits=8 keys=16"), same = task_of(TASK_RUN, "keys=16 bits=8");
    const Task swapped = task_of(TASK_RUN, "bits=16 keys=8"), untimed = task_of(TASK_SCORE, "bits=8 keys=16");
    assert_int_equal(task_key(&first), task_key(&same));
    assert_int_not_equal(task_key(&first), task_key(&swapped));
    assert_int_not_equal(task_key(&first), task_key(&untimed));
    examples_free(state);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(tasks_come_back_in_order_and_a_failure_stops_none, start, stop),
        cmocka_unit_test_setup_teardown(the_latest_request_wins_and_the_cancelled_one_is_not_stored, start, stop),
        cmocka_unit_test_setup_teardown(an_empty_list_cancels, start, stop),
        cmocka_unit_test(a_key_follows_the_values_and_not_their_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
