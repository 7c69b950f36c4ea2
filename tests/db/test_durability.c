// A run that was reported as saved survives whatever happens next.
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "db/sql.h"
#include "engine/base/noise.h"
#include "tests/check.h"
#include "tests/db/example_run.h"
#include "tests/scratch.h"

// Saves runs in a new process, and reports each id on `report` unless that is -1.
static pid_t start_writer(const char *path, int runs, int report) {
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child) return child;
    Store *store = NULL;
    SCOPED_RESULT(result);
    example_run_fill(&result, 1);
    bool is_well = store_open(path, &store, &test_error) == STATUS_OK;
    for (int i = 0; is_well && i < runs; i++)
        is_well = store_save(store, &result, &test_error) == STATUS_OK &&
                  (report < 0 || write(report, &result.id, sizeof result.id) == sizeof result.id);
    _exit(!is_well);
}

// Checks the file and every run in it, and counts them.
static int count_sound_runs(const char *path) {
    Store *store = NULL;
    SCOPED_ARENA(arena);
    RunIds found;
    int64_t is_sound = 0;
    assert_ok(store_open(path, &store, &test_error));
    assert_ok(sql_integer(store, "SELECT integrity_check = 'ok' FROM pragma_integrity_check", &is_sound, &test_error));
    assert_true(is_sound);
    assert_ok(store_find(store, &(RunQuery){0}, &arena, &found, &test_error));
    for (int i = 0; i < found.count; i++) example_run_check(store, found.ids[i]);
    store_close(store);
    return found.count;
}

static void eight_processes_create_and_write_at_once(void **state) {
    (void)state;
    const char *path = scratch_path("shared.db");
    pid_t writers[8];
    for (int i = 0; i < 8; i++) writers[i] = start_writer(path, 5, -1);
    for (int i = 0, status = 0; i < 8; i++) assert_true(waitpid(writers[i], &status, 0) > 0 && status == 0);
    assert_int_equal(count_sound_runs(path), 40);
}

static void two_hundred_kills_lose_no_saved_run(void **state) {
    (void)state;
    const char *path = scratch_path("killed.db");
    int64_t last = 0;
    for (int round = 0; round < 200; round++) {
        int ends[2];
        assert_int_equal(pipe(ends), 0);
        const pid_t writer = start_writer(path, 1000, ends[1]);
        close(ends[1]);
        int64_t id = 0;
        if (round % 4 == 3) { // some kills wait for a save, however slow the disk
            assert_int_equal(read(ends[0], &id, sizeof id), sizeof id);
            assert_true(id > last);
            last = id;
        }
        usleep(noise_key(0, round) % 4000);
        kill(writer, SIGKILL);
        waitpid(writer, NULL, 0);
        for (; read(ends[0], &id, sizeof id) == sizeof id; last = id) assert_true(id > last); // a lost id would recur
        close(ends[0]);
    }
    assert_true(count_sound_runs(path) >= last);
}

static void a_full_disk_fails_the_run_and_keeps_the_rest(void **state) {
    (void)state;
    Store *store = NULL;
    SCOPED_RESULT(result);
    Series *series = NULL;
    assert_ok(store_open(scratch_path("full.db"), &store, &test_error));
    example_run_save(store, 1);
    assert_ok(result_add_series(&result, "long", 50000, false, &series, &test_error));
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){100000, usual.rlim_max});
    const Status status = store_save(store, &result, &test_error);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_true(status == STATUS_FAILED && result.id == 0);
    example_run_save(store, 2);
    assert_ok(sql_execute(store, "PRAGMA query_only = ON", &test_error));
    assert_refused(store_save(store, &result, &test_error), "readonly");
    store_close(store);
    assert_int_equal(count_sound_runs(scratch_path("full.db")), 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(eight_processes_create_and_write_at_once),
        cmocka_unit_test(two_hundred_kills_lose_no_saved_run),
        cmocka_unit_test(a_full_disk_fails_the_run_and_keeps_the_rest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
