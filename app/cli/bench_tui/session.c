#include "app/cli/bench_tui/session.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "engine/base/clock.h"

enum { TIMEOUT_MILLISECONDS = 60000, KEPT_BYTES = 64 };

Status session_open(Session *session, const char *const *words, Error *error) {
    const pid_t child = forkpty(&session->terminal, NULL, NULL, &(struct winsize){.ws_row = 50, .ws_col = 160});
    if (child < 0) return FAIL(error, STATUS_FAILED, "cannot open a pseudo-terminal: %s", strerror(errno));
    if (child == 0) {
        setenv("TERM", "xterm-256color", 1);
        setenv("LC_ALL", "C.UTF-8", 1);
        unsetenv("NO_COLOR");
        execv("/proc/self/exe", (char *const *)words);
        _exit(STATUS_FAILED);
    }
    session->child = child;
    return STATUS_OK;
}

// At most `size` bytes; 0 if nothing came in time or the program has ended.
static size_t read_drawn(const Session *session, char *bytes, size_t size, double deadline) {
    const int wait = (int)ceil((deadline - clock_microseconds()) / 1000);
    if (wait <= 0 || poll(&(struct pollfd){session->terminal, POLLIN}, 1, wait) != 1) return 0;
    const ssize_t count = read(session->terminal, bytes, size);
    return count > 0 ? (size_t)count : 0;
}

Status session_time(Session *session, const char *keys, const char *text, double *milliseconds, Error *error) {
    const double start = clock_microseconds();
    if (write(session->terminal, keys, strlen(keys)) < 0)
        return FAIL(error, STATUS_FAILED, "cannot type into the TUI: %s", strerror(errno));
    char drawn[KEPT_BYTES + 4096] = "";
    for (size_t count = 0; (count = read_drawn(session, drawn + KEPT_BYTES, sizeof drawn - KEPT_BYTES,
                                               start + 1e3 * TIMEOUT_MILLISECONDS));) {
        *milliseconds = (clock_microseconds() - start) / 1000;
        if (memmem(drawn, KEPT_BYTES + count, text, strlen(text))) return STATUS_OK;
        memmove(drawn, drawn + count, KEPT_BYTES);
    }
    return FAIL(error, STATUS_FAILED, "the TUI never drew '%s'", text);
}

void session_pass(Session *session, int milliseconds) {
    const double deadline = clock_microseconds() + 1e3 * milliseconds;
    for (char drawn[4096]; read_drawn(session, drawn, sizeof drawn, deadline);) continue;
}

double session_cpu_milliseconds(const Session *session) {
    clockid_t clock = 0;
    struct timespec used;
    if (clock_getcpuclockid(session->child, &clock) != 0 || clock_gettime(clock, &used) != 0) return NAN;
    return 1e3 * (double)used.tv_sec + 1e-6 * (double)used.tv_nsec;
}

void session_close(Session *session) {
    if (!session->child) return;
    kill(session->child, SIGTERM);
    session_pass(session, TIMEOUT_MILLISECONDS); // it ends when the program does
    close(session->terminal);
    waitpid(session->child, NULL, 0);
    *session = (Session){0};
}
