// A locale that writes 0,5 for a half.
#pragma once

#define COMMA_LOCALE "comma"

// Builds COMMA_LOCALE for this program and its children, or skips the test if the machine cannot.
void build_comma_locale(void);
