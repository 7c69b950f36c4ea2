// A run with something in every part.
#pragma once

#include "db/store.h"

#define HOSTILE_TEXT "'); DROP TABLE runs; -- \"`x`\n\033[31m=\xFF"

// Its bits are `number`, its recall is number / 100, and its budget is 2% if the number is even and else 1 key.
void example_run_fill(Result *result, int number);
void example_run_save(Store *store, int number);

// Fails unless the stored run is the whole of the example with its number.
void example_run_check(Store *store, int64_t id);
