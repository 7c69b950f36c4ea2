// Another program, started without a shell, whose standard output is read.
#pragma once

#include <limits.h>
#include <stdio.h>
#include <sys/types.h>

#include "engine/base/arena.h"

// A command line that grows. {0} is empty; a lack of memory shows in the arena.
typedef struct {
    int count;
    const char **items; // with a NULL after them
    Arena arena;
} Words;

#define SCOPED_WORDS(name) SCOPED(words_free) Words name = {0}
void words_add(Words *words, const char *format, ...) __attribute__((format(printf, 2, 3)));
void words_free(Words *words);

typedef struct {
    pid_t id;
    FILE *output;
} Child;

#define SCOPED_CHILD(name) SCOPED(child_stop) Child name = {0}

Status child_start(Child *child, const Words *words, Error *error);

// Starts it with one end of a socket as its standard input and output, and gives the other end, which the caller
// closes. Its `output` stays NULL. Unlike a pipe, a socket can be written to without the risk of a SIGPIPE. Its
// standard error goes to `messages`, unless that is NULL.
Status child_connect(Child *child, const Words *words, FILE *messages, int *socket, Error *error);

// Waits, and returns its exit status, or 128 and the signal that ended it.
int child_finish(Child *child);

// Ends it if it still runs.
void child_stop(Child *child);

// The path of this program.
Status own_program(char path[PATH_MAX], Error *error);
