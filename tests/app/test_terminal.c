// The real program in a real terminal, which tmux provides on a socket of the test's own.
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/numbers.h"
#include "engine/base/system.h"
#include "tests/app/program.h"
#include "tests/check.h"
#include "tests/scratch.h"
#include "tests/shell.h"
#include "views/format.h"

#define TMUX(...) OUTPUT_OF("tmux", "-u", "-f", "/dev/null", "-S", scratch_path("tmux"), __VA_ARGS__)

// Runs the TUI on a small workload, then says how it ended and whether the terminal's modes are as before.
static const char SESSION[] = "trap : INT QUIT; ulimit -c 0; before=$(stty -g); echo prompt\n"
                              "sh -c 'echo $$ > pid; exec env \"$@\"' sh \"$@\" --queries 2 --bits 8 --db runs.db\n"
                              "status=$?; [ \"$before\" = \"$(stty -g)\" ] && echo \"restored $status.\"; sleep 100\n";

static const char PROGRAM[] = BUILD_DIR "/keysieve";

static int sessions;

static Label target(void) {
    return label_of("s%d", sessions);
}

static const char *wait_for(const char *text) {
    const char *screen = NULL;
    for (int tries = 0; tries < 3000; tries++, usleep(20000)) {
        screen = TMUX("capture-pane", "-p", "-e", "-t", target().text);
        if (screen && strstr(screen, text)) break;
    }
    assert_contains(screen, text);
    return screen;
}

static void start(const char *variable) {
    if (!OUTPUT_OF("tmux", "-V")) skip();
    sessions++;
    assert_non_null(TMUX("new-session", "-d", "-s", target().text, "-x", "80", "-y", "24", "-c", scratch_path("."),
                         "sh", scratch_write("session", SESSION, strlen(SESSION)), "-u", "NO_COLOR",
                         "TERM=xterm-256color", "LC_ALL=C.UTF-8", variable, PROGRAM, "sample:smollm2"));
    wait_for("Result #");
}

#define PRESS(...) assert_non_null(TMUX("send-keys", "-t", target().text, __VA_ARGS__))

static void check_restored(int status) {
    const char *screen = wait_for(label_of("restored %d.", status).text);
    assert_contains(screen, "prompt");
    assert_null(strstr(screen, "Parameters"));
    assert_string_equal(
        TMUX("display-message", "-p", "-t", target().text, "#{alternate_on} #{cursor_flag} #{keypad_flag}"), "0 1 0\n");
}

static void a_session_changes_resizes_exports_and_quits(void **state) {
    (void)state;
    start("A=B");
    assert_contains(wait_for("Mass kept by layer and head"), "\033[48;5;");
    PRESS("Enter", "77", "Enter");
    wait_for("‹ 77 ›");
    assert_non_null(TMUX("resize-window", "-t", target().text, "-x", "130", "-y", "36"));
    wait_for("Latency per step");
    PRESS("2", "/", "budget=77", "Enter");
    wait_for("1 run with budget=77");
    PRESS("e", "mine.csv", "Enter");
    wait_for("wrote mine.csv");
    assert_contains(scratch_read(scratch_path("mine.csv"), NULL), "sample:smollm2,recorded,binarypc");
    PRESS("q");
    check_restored(0);
}

static void it_does_without_unicode_and_colour(void **state) {
    (void)state;
    start("LC_ALL=C");
    for (const char *screen = wait_for("< 2% >"); *screen; screen++) assert_in_range(*screen, 1, 127);
    PRESS("q");
    start("NO_COLOR=1");
    assert_null(strstr(wait_for("Mass kept by layer and head"), "8;5;"));
    PRESS("q");
}

static void every_signal_gives_the_terminal_back(void **state) {
    (void)state;
    static const int SIGNALS[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGABRT};
    for (int i = 0; i < COUNT_OF(SIGNALS); i++) {
        start("A=B");
        assert_int_equal(kill((pid_t)strtol(scratch_read(scratch_path("pid"), NULL), NULL, 10), SIGNALS[i]), 0);
        check_restored(128 + SIGNALS[i]);
    }
}

static void a_dropped_connection_ends_it_and_keeps_its_runs(void **state) {
    (void)state;
    start("A=B");
    const Label status = label_of("/proc/%ld/status", strtol(scratch_read(scratch_path("pid"), NULL), NULL, 10));
    PRESS("Enter", "55", "Enter");
    wait_for("‹ 55 ›");
    assert_non_null(TMUX("kill-session", "-t", target().text));
    char phase[32];
    for (int tries = 0; system_field(status.text, "State", phase, sizeof phase) && *phase != 'Z'; usleep(20000))
        assert_true(tries++ < 3000);
    assert_true(json_array_size(KEYSIEVE_JSON("runs", "origin=explore", "--db", scratch_path("runs.db"))) > 0);
}

static void it_refuses_to_start_without_a_terminal(void **state) {
    (void)state;
    assert_usage_error("needs a terminal", "gen:needle");
}

static int stop_tmux(void **state) {
    (void)state;
    if (sessions) TMUX("kill-server");
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_session_changes_resizes_exports_and_quits),
        cmocka_unit_test(it_does_without_unicode_and_colour),
        cmocka_unit_test(every_signal_gives_the_terminal_back),
        cmocka_unit_test(a_dropped_connection_ends_it_and_keeps_its_runs),
        cmocka_unit_test_setup(it_refuses_to_start_without_a_terminal, program_use_new_database),
    };
    return cmocka_run_group_tests(tests, NULL, stop_tmux);
}
