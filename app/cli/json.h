// The JSON that commands print. Scripts depend on its names.
#pragma once

#include <jansson.h>

#include "engine/base/result.h"

// A string of any bytes: what is not UTF-8 becomes '?'.
json_t *json_of_text(const char *text);

// null unless it is finite.
json_t *json_of_number(double number);

// Counts and reals become numbers; shares, words and paths stay strings.
json_t *json_of_params(const Settings *params);
json_t *json_of_result(const Result *result, bool with_series);

// Prints the value on a line of its own, and releases it.
void json_print(json_t *value);
