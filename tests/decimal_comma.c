#include "tests/decimal_comma.h"

#include <stdlib.h>

#include "tests/check.h"
#include "tests/scratch.h"
#include "tests/shell.h"

void build_comma_locale(void) {
    if (!OUTPUT_OF("localedef", "-i", "de_DE", "-f", "ISO-8859-1", scratch_path(COMMA_LOCALE))) skip();
    setenv("LOCPATH", scratch_path(""), 1);
    static const char CHOSEN[] = "LC_ALL=" COMMA_LOCALE;
    assert_string_equal(OUTPUT_OF("env", CHOSEN, "locale", "decimal_point"), ",\n");
}
