// Numbers and parameter values as people read them.
#pragma once

#include <stdbool.h>

#include "engine/base/metric.h"

// Returned by value, so that format_value(...).text can be an argument.
typedef struct {
    char text[128];
} Label;

Label label_of(const char *format, ...) __attribute__((format(printf, 1, 2)));

// "0.914", "2,622", "1.0 MiB", "67.2 µs" or "3.2×". Empty for NaN, which stands for an absent value.
Label format_value(Unit unit, double value);

// With its sign, or "=" for none. Empty for NaN.
Label format_change(Unit unit, double change);

// A parameter's value: 131072 reads 128K, and a path reads as its last part.
Label format_setting(const char *value);

// The row of a metric or timing. For any other name, a plain number that is labelled by that name.
Metric metric_or_plain(const char *name);

// Whether it is among the few values to show where there is no room for all.
bool metric_is_headline(const char *name);
