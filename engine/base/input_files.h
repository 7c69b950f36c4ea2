// The files that a command reads, which no output may replace. Any thread may call these.
#pragma once

#include <stdbool.h>

// Starts the record, which lasts as long as the process. Call it before any other thread starts.
void input_files_track(void);

// Call it for each file that is opened for reading. A path that names nothing is passed over.
void input_files_add(const char *path);

// For a file that was only looked at, and found to be an earlier output.
void input_files_remove(const char *path);

// Whether the path leads to one of them, through links or under any other spelling.
bool input_files_have(const char *path);
