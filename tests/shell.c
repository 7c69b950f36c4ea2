#include "tests/shell.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/check.h"

const char *shell_output(const char *const *words) {
    static char text[1 << 18];
    int ends[2], ending = -1;
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    pid_t child = 0;
    const int failure = posix_spawnp(&child, words[0], &actions, NULL, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    size_t used = 0;
    for (ssize_t count = 0; (count = read(ends[0], text + used, sizeof text - 1 - used)) > 0;) used += (size_t)count;
    text[used] = '\0';
    close(ends[0]);
    if (!failure) waitpid(child, &ending, 0);
    return ending == 0 ? text : NULL;
}
