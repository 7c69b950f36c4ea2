// This program's own TUI on a pseudo-terminal, as a user at a keyboard would have it.
#pragma once

#include <sys/types.h>

#include "engine/base/error.h"

// A zeroed one is closed.
typedef struct {
    pid_t child;
    int terminal;
} Session;

#define SCOPED_SESSION(name) SCOPED(session_close) Session name = {0}

// `words` is the command line, ended by NULL.
Status session_open(Session *session, const char *const *words, Error *error);

// Types `keys`, and gives the milliseconds until `text` has been drawn in one piece.
Status session_time(Session *session, const char *keys, const char *text, double *milliseconds, Error *error);

// Reads and drops what is drawn meanwhile.
void session_pass(Session *session, int milliseconds);

// The processor time that all its threads have used so far.
double session_cpu_milliseconds(const Session *session);
void session_close(Session *session);
