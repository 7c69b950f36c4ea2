// cmocka, and the assertions that it lacks.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "engine/base/error.h"

// The error that the calls inside assert_ok and assert_refused fill.
extern Error test_error;

#define assert_ok(call) check_status((call), STATUS_OK, "", __FILE__, __LINE__)
#define assert_refused(call, cause) check_status((call), STATUS_BAD_INPUT, (cause), __FILE__, __LINE__)

// Fails on NaN, which cmocka's own comparison of floats lets through.
#define assert_near(value, expected, tolerance) check_near((value), (expected), (tolerance), __FILE__, __LINE__)
#define assert_contains(text, part) check_contains((text), (part), __FILE__, __LINE__)

void check_status(Status status, Status expected, const char *cause, const char *file, int line);
void check_near(double value, double expected, double tolerance, const char *file, int line);
void check_contains(const char *text, const char *part, const char *file, int line);
