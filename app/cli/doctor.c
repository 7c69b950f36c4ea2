#include <errno.h>
#include <limits.h>
#include <omp.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "app/cli/json.h"
#include "app/cli/print.h"
#include "cuda/cuda_backend.h"
#include "experiments/python.h"

static void add_finding(json_t *findings, const char *name, bool is_usable, const char *detail) {
    json_object_set_new(findings, name, json_pack("{s:b, s:o}", "ok", is_usable, "detail", json_of_text(detail)));
}

static Status check_backends(json_t *findings, Error *error) {
    static const char *const NAMES[] = {"cuda", "cpu", "reference", NULL};
    Engine *engine = NULL;
    TRY(engine_create(cuda_backend_open, &engine, error));
    for (const char *const *name = NAMES; *name; name++) {
        Backend *backend = NULL;
        Error cause;
        const bool opens = engine_backend(engine, *name, &backend, &cause) == STATUS_OK;
        add_finding(findings, *name, opens, opens ? backend->device : cause.message);
    }
    engine_destroy(engine);
    return STATUS_OK;
}

static void check_database(const Arguments *arguments, json_t *findings) {
    SCOPED_WORKBENCH(workbench);
    SCOPED_ARENA(arena);
    RunIds found;
    Error said;
    const bool opens = arguments_open_store(arguments, &workbench, &said) == STATUS_OK &&
                       store_find(workbench.store, &(RunQuery){0}, &arena, &found, &said) == STATUS_OK;
    if (opens)
        error_describe(&said, "%s holds %d runs (SQLite %s)", store_path(workbench.store), found.count,
                       sqlite3_libversion());
    add_finding(findings, "database", opens, said.message);
}

static void check_program(json_t *findings, const char *name, const char *program, const char *otherwise) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", program);
    bool is_found = strchr(program, '/') && access(path, X_OK) == 0;
    const char *folders = strchr(program, '/') ? NULL : getenv("PATH");
    while (!is_found && folders && *folders) {
        const int length = (int)strcspn(folders, ":");
        snprintf(path, sizeof path, "%.*s/%s", length, folders, program);
        is_found = access(path, X_OK) == 0;
        folders += length + (folders[length] == ':');
    }
    add_finding(findings, name, is_found, is_found ? path : otherwise);
}

// Runs 'keysieve setup --check', which writes its finding to `messages`.
static Status ask_python(FILE *messages, bool *has_packages, Error *error) {
    SCOPED_WORDS(words);
    SCOPED_CHILD(child);
    int socket = -1;
    TRY(python_begin("setup", &words, error));
    words_add(&words, "--check");
    TRY(child_connect(&child, &words, messages, &socket, error));
    *has_packages = child_finish(&child) == 0;
    close(socket);
    return STATUS_OK;
}

// The finding's detail is Python's last line.
static Status check_packages(json_t *findings, Error *error) {
    static const char PREFIX[] = "keysieve: ";
    FILE *messages = tmpfile();
    if (!messages) return FAIL(error, STATUS_FAILED, "cannot make a temporary file: %s", strerror(errno));
    Error said = {0};
    bool has_packages = false;
    char line[sizeof said.message];
    if (ask_python(messages, &has_packages, &said) == STATUS_OK && fseek(messages, 0, SEEK_SET) == 0)
        while (fgets(line, sizeof line, messages)) {
            const char *text = line + (strncmp(line, PREFIX, strlen(PREFIX)) == 0 ? strlen(PREFIX) : 0);
            error_describe(&said, "%.*s", (int)strcspn(text, "\n"), text);
        }
    fclose(messages);
    add_finding(findings, "pytorch", has_packages, said.message);
    return STATUS_OK;
}

static Status doctor(const Arguments *arguments, Error *error) {
    SCOPED_ARENA(arena);
    json_auto_t *findings = json_object();
    TRY(check_backends(findings, error));
    check_database(arguments, findings);
    check_program(findings, "gnuplot", "gnuplot", "figures need it: apt install gnuplot-nox");
    check_program(findings, "python", python_program(&arena), "models and scripts need it: apt install python3-venv");
    TRY(check_packages(findings, error));
    if (arguments_have(arguments, "json")) {
        json_print(json_pack("{s:s, s:i, s:O}", "version", KEYSIEVE_VERSION, "threads", omp_get_max_threads(), "found",
                             findings));
        return STATUS_OK;
    }
    printf("keysieve %s, with %d threads\n", KEYSIEVE_VERSION, omp_get_max_threads());
    const char *name;
    json_t *finding;
    json_object_foreach(findings, name, finding) {
        print_field(name, "%-4s %s", json_is_true(json_object_get(finding, "ok")) ? "yes" : "no",
                    json_string_value(json_object_get(finding, "detail")));
    }
    return STATUS_OK;
}

static const Flag FLAGS[] = {FLAG_DB, FLAG_JSON, {0}};

const Command DOCTOR_COMMAND = {.name = "doctor",
                                .operands = "",
                                .summary = "Says what was found on this machine",
                                .fewest = 0,
                                .most = 0,
                                .flags = FLAGS,
                                .run = doctor};
