#include "engine/base/system.h"

#include <string.h>

#include "engine/base/arena.h"
#include "engine/base/numbers.h"
#include "tests/check.h"
#include "tests/scratch.h"

static void put(const char *name, const char *text) {
    scratch_write(name, text, strlen(text));
}

static void the_tightest_limit_counts(void **state) {
    (void)state;
    static const char *const FOLDERS[] = {"proc",
                                          "proc/self",
                                          "sys",
                                          "sys/fs",
                                          "sys/fs/cgroup",
                                          "sys/fs/cgroup/job",
                                          "sys/fs/cgroup/job/step",
                                          "sys/fs/cgroup/memory"};
    for (int i = 0; i < COUNT_OF(FOLDERS); i++) scratch_folder(FOLDERS[i]);
    const char *root = scratch_path("");
    put("proc/meminfo", "MemTotal:    9000 kB\nMemAvailable:    700 kB\n");
    put("proc/self/status", "VmRSS:\t     500 kB\nRssAnon:\t     300 kB\n");
    assert_int_equal(system_memory(root), 1024000);

    put("proc/self/cgroup", "0::/job/step\n");
    put("sys/fs/cgroup/job/step/memory.max", "max\n");
    assert_int_equal(system_memory(root), 1024000);
    put("sys/fs/cgroup/job/memory.max", "600000\n");
    assert_int_equal(system_memory(root), 600000);

    put("proc/self/cgroup", "5:cpu:/job\n4:memory:/docker/unseen\n0::/\n");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    assert_int_equal(system_memory(root), 1024000);
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "400000\n");
    assert_int_equal(system_memory(root), 400000);
}

// Linux itself would grant both, since neither is touched.
static void blocks_that_only_fit_one_at_a_time_are_refused(void **state) {
    (void)state;
    SCOPED_ARENA(first);
    SCOPED_ARENA(second);
#ifdef __SANITIZE_ADDRESS__
    skip(); // it would write a shadow of all that memory
#endif
    const size_t size = host_free_bytes() / 10 * 7;
    assert_non_null(ARENA_NEW(&first, char, size));
    assert_null(ARENA_NEW(&second, char, size));
    assert_refused(arena_check(&second, &test_error), "not enough memory");
    arena_free(&first);
    assert_non_null(ARENA_NEW(&first, char, size));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_tightest_limit_counts),
        cmocka_unit_test(blocks_that_only_fit_one_at_a_time_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
