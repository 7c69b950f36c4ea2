// Warnings on standard error. The command goes on.
#pragma once

#include "engine/base/result.h"
#include "engine/base/text_list.h"

void print_warning(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Names each file of a folder that is not run, with the reason.
void warn_of_skipped(const TextList *skipped);

// Names what a workload holds and does not use.
void warn_of_unused(const char *source, const TextList *unused);

// The same from a run's facts, along with any other notes on how its workload was read. A warning that several runs
// repeat is printed once.
void warn_of_reading(const Result *run);
