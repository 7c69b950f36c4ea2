// Warnings on standard error. The command goes on.
#pragma once

void print_warning(const char *format, ...) __attribute__((format(printf, 1, 2)));
