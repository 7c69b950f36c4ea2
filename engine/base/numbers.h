// Integer helpers for sizes and counts.
#pragma once

#include <stdint.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(count, unit) (((count) + (unit)-1) / (unit))
#define ROUND_UP(count, unit) (CEIL_DIV(count, unit) * (unit))
