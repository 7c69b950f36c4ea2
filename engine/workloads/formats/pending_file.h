// Every output is opened here. It is written under a temporary name and renamed when it is whole, so a failure leaves
// the old file as it was.
#pragma once

#include <limits.h>
#include <stdio.h>

#include "engine/base/error.h"

typedef struct {
    FILE *stream; // write without checking: the commit reports any failure
    char path[PATH_MAX], temporary[PATH_MAX];
} PendingFile;

#define SCOPED_PENDING_FILE(name) SCOPED(pending_file_abandon) PendingFile name = {0}

// Refuses a file that the command reads, a database, and a place that cannot be written. pending_file_open does this
// too; call it beforehand so that long work is not done in vain.
Status pending_file_check(const char *path, Error *error);

Status pending_file_open(PendingFile *file, const char *path, Error *error);
Status pending_file_commit(PendingFile *file, Error *error);

// Removes the temporary file, unless it was committed.
void pending_file_abandon(PendingFile *file);
