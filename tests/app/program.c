#include "tests/app/program.h"

#include <fcntl.h>
#include <math.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/check.h"
#include "tests/scratch.h"

enum { MOST_WORDS = 64 };

int program_use_new_database(void **state) {
    static int count;
    char name[32];
    (void)state;
    snprintf(name, sizeof name, "runs-%d.db", count++);
    return setenv("KEYSIEVE_DB", scratch_path(name), 1);
}

pid_t program_start(const char *const *words) {
    const char *all[MOST_WORDS] = {BUILD_DIR "/keysieve"}, *database = getenv("KEYSIEVE_DB");
    for (int i = 0; words[i]; i++) all[i + 1] = words[i];
    if (!database || !strstr(database, scratch_path(""))) program_use_new_database(NULL);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, scratch_path("out"), O_WRONLY | O_CREAT | O_TRUNC, 0600);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, scratch_path("err"), O_WRONLY | O_CREAT | O_TRUNC, 0600);
    pid_t child = 0;
    assert_int_equal(posix_spawn(&child, all[0], &actions, NULL, (char *const *)all, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    return child;
}

ProgramRun program_wait(pid_t child) {
    int status = 0;
    struct rusage usage;
    assert_int_equal(wait4(child, &status, 0, &usage), child);
    return (ProgramRun){.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                        .out = scratch_read(scratch_path("out"), NULL),
                        .err = scratch_read(scratch_path("err"), NULL),
                        .peak_kib = usage.ru_maxrss};
}

ProgramRun program_run(const char *const *words) {
    return program_wait(program_start(words));
}

json_t *program_json(const char *const *words) {
    static json_t *kept;
    const ProgramRun outcome = program_run(words);
    if (outcome.status != 0) fail_msg("%s ended with status %d: %s", words[0], outcome.status, outcome.err);
    json_t *value = json_loads(outcome.out, JSON_REJECT_DUPLICATES, NULL);
    assert_non_null(value);
    if (!kept) kept = json_array();
    json_array_append_new(kept, value);
    return value;
}

void program_check_refusal(ProgramRun outcome, const char *cause, const char *file, int line) {
    check_contains(outcome.err, cause, file, line);
    check_near(outcome.status, STATUS_BAD_INPUT, 0, file, line);
    check_near((double)strlen(outcome.out), 0, 0, file, line);
}

json_t *json_at(json_t *root, const char *path) {
    while (root && *path) {
        char name[64];
        path += snprintf(name, sizeof name, "%.*s", (int)strcspn(path, "."), path);
        root = json_is_array(root) ? json_array_get(root, strtoul(name, NULL, 10)) : json_object_get(root, name);
        path += *path == '.';
    }
    return root;
}

double json_number_at(json_t *root, const char *path) {
    const json_t *value = json_at(root, path);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

const char *json_text_at(json_t *root, const char *path) {
    const char *text = json_string_value(json_at(root, path));
    return text ? text : "(absent)";
}
