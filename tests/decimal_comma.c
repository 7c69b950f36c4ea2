#include "tests/decimal_comma.h"

#include <stdlib.h>

#include "tests/check.h"
#include "tests/scratch.h"
#include "tests/shell.h"

void build_comma_locale(void) {
    if (!OUTPUT_OF("localedef", "-i", "de_DE", "-f", "ISO-8859-1", scratch_path(COMMA_LOCALE))) skip();
    setenv("LOCPATH", scratch_path(""), 1);
    assert_string_equal(OUTPUT_OF("env", "LC_ALL=" COMMA_LOCALE, "locale", "decimal_point"), ",\n");
}
