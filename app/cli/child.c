#include "app/cli/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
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

Status child_start(Child *child, const Words *words, FILE *input, Error *error) {
    int ends[2];
    TRY(arena_check(&words->arena, error));
    if (pipe2(ends, O_CLOEXEC) != 0) return FAIL(error, STATUS_FAILED, "cannot make a pipe: %s", strerror(errno));
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    if (input) posix_spawn_file_actions_adddup2(&actions, fileno(input), STDIN_FILENO);
    const int cause = posix_spawnp(&child->id, words->items[0], &actions, NULL, (char *const *)words->items, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (cause) child->id = 0;
    child->output = cause ? NULL : fdopen(ends[0], "r");
    if (child->output) return STATUS_OK;
    close(ends[0]);
    return FAIL(error, STATUS_FAILED, "cannot start %s: %s", words->items[0], strerror(cause ? cause : errno));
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
