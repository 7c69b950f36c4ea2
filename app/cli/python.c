// The commands that run a model. The process becomes Python, with the package beside the program on its path.
#include "app/cli/python.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "app/cli/command.h"
#include "engine/numbers.h"

const char *python_program(void) {
    const char *chosen = getenv("KEYSIEVE_PYTHON");
    return chosen && *chosen ? chosen : "python3";
}

// Looks where the build and the installation put the package. If it is in neither place, pip may have installed it.
static Status expose_package(Arena *arena, Error *error) {
    static const char *const PLACES[] = {"python", KEYSIEVE_PYTHON_FROM_BIN};
    char folder[PATH_MAX] = "";
    char *slash = readlink("/proc/self/exe", folder, sizeof folder - 1) > 0 ? strrchr(folder, '/') : NULL;
    if (!slash) return STATUS_OK;
    setenv("KEYSIEVE_PROGRAM", folder, true);
    *slash = '\0';
    for (int i = 0; i < COUNT_OF(PLACES); i++) {
        const char *rest = getenv("PYTHONPATH");
        const char *entry = arena_print(arena, "%s/%s/keysieve/__main__.py", folder, PLACES[i]);
        const char *path = arena_print(arena, "%s/%s%s%s", folder, PLACES[i], rest ? ":" : "", rest ? rest : "");
        TRY(arena_check(arena, error));
        if (access(entry, R_OK) == 0 && setenv("PYTHONPATH", path, true) == 0) break;
    }
    return STATUS_OK;
}

static Status delegate(const char *command, const Arguments *arguments, Error *error) {
    SCOPED_ARENA(arena);
    const char *const start[] = {python_program(), "-m", "keysieve", command};
    char **words = ARENA_NEW(&arena, char *, COUNT_OF(start) + arguments->count + 1);
    TRY(expose_package(&arena, error));
    TRY(arena_check(&arena, error));
    memcpy(words, start, sizeof start);
    memcpy(words + COUNT_OF(start), arguments->operands, arguments->count * sizeof(char *));
    execvp(words[0], words);
    return FAIL(error, STATUS_FAILED,
                "%s needs Python, and %s cannot start: %s; install python3 or set KEYSIEVE_PYTHON", command, words[0],
                strerror(errno));
}

static Status capture(const Arguments *arguments, Error *error) {
    return delegate("capture", arguments, error);
}

const Command CAPTURE_COMMAND = {"capture", "MODEL -o PATH", "Records a Hugging Face model's queries, keys and values",
                                 .is_delegated = true, .run = capture};
