// How fallible functions report: they return a Status and describe a failure in an Error.
#pragma once

#include <stdbool.h>

// The first three values are the program's exit statuses.
typedef enum {
    STATUS_OK = 0,
    STATUS_FAILED = 1,    // the machine let us down: a device, the disk, a missing program
    STATUS_BAD_INPUT = 2, // the user can mend it: a flag, a file, a job past a limit or past the memory there is
    STATUS_CANCELLED = 3,
} Status;

// One sentence that names the cause, in lower case and without a full stop. It may quote users' text unescaped.
typedef struct {
    char message[1024];
    bool lacks_memory; // the same call may succeed once some is freed
} Error;

// Fills `error` and yields `status`. A macro, so that the analyser sees which status a caller returns.
#define FAIL(error, status, ...) (error_describe((error), __VA_ARGS__), (status))

// Returns from the calling function unless `call` succeeds.
#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        const Status tried = (call);                                                                                   \
        if (tried != STATUS_OK) return tried;                                                                          \
    } while (0)

// Calls `release(&variable)` when the variable leaves its scope, so that TRY leaks nothing.
#define SCOPED(release) __attribute__((cleanup(release), unused))

void error_describe(Error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Puts "context: " before the message.
void error_add_context(Error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
