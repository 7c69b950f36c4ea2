// capture, setup and train-spotlight. The process becomes Python, which has their flags and does their work.
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "app/cli/command.h"
#include "experiments/python.h"

static Status delegate(const char *command, const Arguments *arguments, Error *error) {
    SCOPED_WORDS(words);
    TRY(python_begin(command, &words, error));
    for (int i = 0; i < arguments->count; i++) words_add(&words, "%s", arguments->operands[i]);
    TRY(arena_check(&words.arena, error));
    execvp(words.items[0], (char *const *)words.items);
    error_describe(error, "cannot start %s: %s", words.items[0], strerror(errno));
    python_explain(error);
    return STATUS_FAILED;
}

static Status capture(const Arguments *arguments, Error *error) {
    return delegate("capture", arguments, error);
}

static Status train_spotlight(const Arguments *arguments, Error *error) {
    return delegate("train-spotlight", arguments, error);
}

const Command CAPTURE_COMMAND = {.name = "capture",
                                 .operands = "MODEL -o PATH",
                                 .summary = "Records a Hugging Face model's queries, keys and values",
                                 .is_delegated = true,
                                 .run = capture};

const Command TRAIN_SPOTLIGHT_COMMAND = {.name = "train-spotlight",
                                         .operands = "WORKLOAD... -o FILE",
                                         .summary = "Trains the hash of --method spotlight on captures",
                                         .is_delegated = true,
                                         .run = train_spotlight};

static Status setup(const Arguments *arguments, Error *error) {
    return delegate("setup", arguments, error);
}

const Command SETUP_COMMAND = {.name = "setup",
                               .operands = "",
                               .summary = "Installs the Python packages that models need, in a folder of their own",
                               .is_delegated = true,
                               .run = setup};
