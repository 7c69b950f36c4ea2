// Runs the real program, with a database of the test's own.
#pragma once

#include <jansson.h>
#include <sys/types.h>

typedef struct {
    int status;
    const char *out, *err;
    long peak_kib; // of resident memory
} ProgramRun;

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define KEYSIEVE(...) program_run(WORDS(__VA_ARGS__))

// What a successful command prints under --json. It lasts as long as the test program.
#define KEYSIEVE_JSON(...) program_json(WORDS(__VA_ARGS__, "--json"))

// Status 2, the cause on standard error, and nothing on standard output.
#define assert_usage_error(cause, ...) program_check_refusal(KEYSIEVE(__VA_ARGS__), (cause), __FILE__, __LINE__)

ProgramRun program_run(const char *const *words);
pid_t program_start(const char *const *words);
ProgramRun program_wait(pid_t child);
json_t *program_json(const char *const *words);
void program_check_refusal(ProgramRun outcome, const char *cause, const char *file, int line);

// A cmocka set-up: later commands get an empty database.
int program_use_new_database(void **state);

// The value at a path such as "0.metrics.mass"; NULL if it is absent. json_number_at gives NaN then.
json_t *json_at(json_t *root, const char *path);
double json_number_at(json_t *root, const char *path);
const char *json_text_at(json_t *root, const char *path);
