// What --backend auto does when the GPU cannot be opened.
#include "engine/kernels/backend_set.h"
#include "tests/check.h"

static Status open_with_old_driver(Backend **backend, Error *error) {
    *backend = NULL;
    return FAIL(error, STATUS_BAD_INPUT, "the driver is too old");
}

static void auto_takes_the_cpu_and_says_why_where_there_is_a_gpu(void **state) {
    (void)state;
    BackendSet set = backend_set_make(open_with_old_driver);
    Backend *backend = NULL;
    set.has_gpu_device = true;
    assert_null(backend_set_gpu_refusal(&set));
    assert_ok(backend_set_open(&set, "auto", &backend, &test_error));
    assert_string_equal(backend->name, "cpu");
    assert_string_equal(backend_set_gpu_refusal(&set), "the driver is too old");
    assert_refused(backend_set_open(&set, "cuda", &backend, &test_error), "the driver is too old");
    set.has_gpu_device = false;
    assert_null(backend_set_gpu_refusal(&set));
    backend_set_close(&set);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(auto_takes_the_cpu_and_says_why_where_there_is_a_gpu)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
