#include "tests/check.h"

#include <math.h>
#include <string.h>

Error test_error;

void check_status(Status status, Status expected, const char *cause, const char *file, int line) {
    if (status == expected) {
        check_contains(test_error.message, cause, file, line);
        return;
    }
    print_error("status %d where %d was expected: %s\n", status, expected, status ? test_error.message : "no error");
    _fail(file, line);
}

void check_near(double value, double expected, double tolerance, const char *file, int line) {
    if (value == expected || fabs(value - expected) <= tolerance) return;
    print_error("%.9g is not within %g of %.9g\n", value, tolerance, expected);
    _fail(file, line);
}

void check_contains(const char *text, const char *part, const char *file, int line) {
    if (text && strstr(text, part)) return;
    print_error("'%s' is not in:\n%s\n", part, text ? text : "(null)");
    _fail(file, line);
}
