// Other programs, for tests that check what keysieve hands them.
#pragma once

// Runs a program with these words, without a shell, and returns what it prints. NULL if it is missing or fails.
#define OUTPUT_OF(...) shell_output((const char *const[]){__VA_ARGS__, NULL})

// The text lasts until the next call.
const char *shell_output(const char *const *words);
