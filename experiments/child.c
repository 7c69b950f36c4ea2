#include "experiments/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WORDS_AT_A_TIME = 256 };

void words_add(Words *words, const char *format, ...) {
    if (words->count % WORDS_AT_A_TIME == 0) {
        const char **grown = ARENA_NEW(&words->arena, const char *, words->count + WORDS_AT_A_TIME + 1);
        if (!grown) return;
        if (words->count) memcpy(grown, words->items, words->count * sizeof *grown);
        words->items = grown;
    }
    char word[2 * PATH_MAX];
    va_list values;
    va_start(values, format);
    vsnprintf(word, sizeof word, format, values);
    va_end(values);
    words->items[words->count++] = arena_copy_text(&words->arena, word);
}

void words_free(Words *words) {
    arena_free(&words->arena);
}

// The child writes to `ends[1]`, which is closed here. So is `ends[0]` if the child does not start.
static Status spawn(Child *child, const Words *words, const int ends[2], bool reads_too, FILE *messages, Error *error) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    if (reads_too) posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    if (messages) posix_spawn_file_actions_adddup2(&actions, fileno(messages), STDERR_FILENO);
    // A worker thread blocks signals, and its child must still be able to be stopped.
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    char *const *arguments = (char *const *)words->items;
    const int cause = posix_spawnp(&child->id, arguments[0], &actions, &attributes, arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (!cause) return STATUS_OK;
    child->id = 0;
    close(ends[0]);
    return FAIL(error, STATUS_FAILED, "cannot start %s: %s", arguments[0], strerror(cause));
}

Status child_start(Child *child, const Words *words, Error *error) {
    int ends[2];
    TRY(arena_check(&words->arena, error));
    if (pipe2(ends, O_CLOEXEC) != 0) return FAIL(error, STATUS_FAILED, "cannot make a pipe: %s", strerror(errno));
    TRY(spawn(child, words, ends, false, NULL, error));
    child->output = fdopen(ends[0], "r");
    if (child->output) return STATUS_OK;
    close(ends[0]);
    return FAIL(error, STATUS_FAILED, "cannot read from %s: %s", words->items[0], strerror(errno));
}

Status child_connect(Child *child, const Words *words, FILE *messages, int *socket, Error *error) {
    int ends[2];
    TRY(arena_check(&words->arena, error));
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return FAIL(error, STATUS_FAILED, "cannot make a pair of sockets: %s", strerror(errno));
    TRY(spawn(child, words, ends, true, messages, error));
    *socket = ends[0];
    return STATUS_OK;
}

int child_finish(Child *child) {
    int status = 0;
    if (child->output) fclose(child->output);
    while (waitpid(child->id, &status, 0) < 0 && errno == EINTR) continue;
    *child = (Child){0};
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void child_stop(Child *child) {
    if (!child->id) return;
    kill(child->id, SIGTERM);
    child_finish(child);
}

Status own_program(char path[PATH_MAX], Error *error) {
    if (realpath("/proc/self/exe", path)) return STATUS_OK;
    return FAIL(error, STATUS_FAILED, "cannot find this program's own path: %s", strerror(errno));
}
