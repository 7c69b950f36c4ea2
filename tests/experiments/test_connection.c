// The connection to a model's child, with a shell script in Python's place.
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "experiments/model/connection.h"
#include "tests/check.h"
#include "tests/scratch.h"

// It numbers requests as the connection does. A slow one reports progress, and answers late, once the next arrives.
static const char CHILD[] = "#!/bin/sh\n"
                            "echo 'a banner'\n"
                            "id=0\n"
                            "while read -r line; do\n"
                            "    id=$((id + 1))\n"
                            "    case $line in\n"
                            "    *slow*) printf '{\"id\": %d, \"stage\": \"step\", \"done\": 0.5}\\n' $id ;;\n"
                            "    *cancel*) printf '{\"id\": %d, \"request\": \"late\"}\\n' $((id - 1)) ;;\n"
                            "    *bad*) printf '{\"id\": %d, \"error\": \"no such row\", \"status\": 2}\\n' $id ;;\n"
                            "    *die*) kill -KILL $$ ;;\n"
                            "    *) printf '%s\\n' \"$line\" ;;\n"
                            "    esac\n"
                            "done\n";

static Status ask(Connection *connection, const char *text, const Progress *progress) {
    json_auto_t *reply = NULL;
    SCOPED_ARENA(arena);
    TRY(connection_ask(connection, json_pack("{s:o}", "request", wire_of_text(text)), progress, &reply, &test_error));
    assert_string_equal(wire_to_text(json_object_get(reply, "request"), &arena), text);
    return STATUS_OK;
}

static bool stop_halfway(void *context, Stage stage, double done) {
    (void)context;
    return stage != STAGE_STEP || done < 0.5;
}

static void a_child_outlives_errors_and_cancelling_and_is_replaced_when_it_dies(void **state) {
    (void)state;
    const char *script = scratch_write("python", CHILD, strlen(CHILD));
    assert_int_equal(chmod(script, 0755), 0);
    setenv("KEYSIEVE_PYTHON", script, true);
    SCOPED(connection_close) Connection connection = {0};
    assert_ok(ask(&connection, "caf\xC3\xA9, and caf\xE9 in Latin-1\n", NULL));
    const pid_t first = connection.child.id;
    assert_refused(ask(&connection, "bad", NULL), "no such row");
    assert_int_equal(ask(&connection, "slow", &(Progress){stop_halfway, NULL}), STATUS_CANCELLED);
    assert_ok(ask(&connection, "next", NULL));
    assert_int_equal(connection.child.id, first);
    assert_int_equal(ask(&connection, "die", NULL), STATUS_FAILED);
    assert_contains(test_error.message, "memory");
    assert_ok(ask(&connection, "again", NULL));
    assert_int_not_equal(connection.child.id, first);
}

static void a_missing_python_gets_its_remedy(void **state) {
    (void)state;
    setenv("KEYSIEVE_PYTHON", scratch_path("absent"), true);
    SCOPED(connection_close) Connection connection = {0};
    assert_int_equal(ask(&connection, "anything", NULL), STATUS_FAILED);
    assert_contains(test_error.message, "KEYSIEVE_PYTHON");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_child_outlives_errors_and_cancelling_and_is_replaced_when_it_dies),
        cmocka_unit_test(a_missing_python_gets_its_remedy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
