#include "experiments/python.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/numbers.h"

// The folder that 'keysieve setup' fills lies beside the usual run database.
static void find_environment(char folder[PATH_MAX]) {
    const char *data = getenv("XDG_DATA_HOME");
    const char *home = getenv("HOME");
    if (data && *data == '/')
        snprintf(folder, PATH_MAX, "%s/keysieve/venv", data);
    else
        snprintf(folder, PATH_MAX, "%s/.local/share/keysieve/venv", home ? home : ".");
}

const char *python_program(Arena *arena) {
    const char *chosen = getenv("KEYSIEVE_PYTHON");
    if (chosen && *chosen) return chosen;
    char folder[PATH_MAX];
    find_environment(folder);
    const char *mark = arena_print(arena, "%s/keysieve-ready", folder);
    const char *own = arena_print(arena, "%s/bin/python", folder);
    return own && access(mark, F_OK) == 0 && access(own, X_OK) == 0 ? own : "python3";
}

// Looks where the build and the installation put the package. If it is in neither place, pip may have installed it.
static Status expose_package(Arena *arena, Error *error) {
    static const char *const PLACES[] = {"python", KEYSIEVE_PYTHON_FROM_BIN};
    char folder[PATH_MAX];
    TRY(own_program(folder, error));
    setenv("KEYSIEVE_PROGRAM", folder, true);
    *strrchr(folder, '/') = '\0';
    for (int i = 0; i < COUNT_OF(PLACES); i++) {
        const char *rest = getenv("PYTHONPATH");
        const char *entry = arena_print(arena, "%s/%s/keysieve/__main__.py", folder, PLACES[i]);
        const char *path = arena_print(arena, "%s/%s%s%s", folder, PLACES[i], rest ? ":" : "", rest ? rest : "");
        TRY(arena_check(arena, error));
        if (access(entry, R_OK) == 0 && setenv("PYTHONPATH", path, true) == 0) break;
    }
    return STATUS_OK;
}

Status python_begin(const char *command, Words *words, Error *error) {
    words_add(words, "%s", python_program(&words->arena));
    char folder[PATH_MAX];
    find_environment(folder);
    setenv("KEYSIEVE_ENVIRONMENT", folder, true);
    setenv("PYTHONSAFEPATH", "1", true); // a keysieve.py in the current folder is not ours
    words_add(words, "-m");
    words_add(words, "keysieve");
    words_add(words, "%s", command);
    return expose_package(&words->arena, error);
}

void python_explain(Error *error) {
    error_add_context(error, "this needs Python, so install python3 or set KEYSIEVE_PYTHON");
}
