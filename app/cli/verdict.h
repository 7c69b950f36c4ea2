// Reaches a verdict from runs and a typed requirement, and prints it on standard output.
#pragma once

#include "views/verdict/verdict.h"

// `required` may be NULL for the runs' usual requirement. It must outlive the verdict, as the runs must.
Status verdict_of_runs(Runs runs, const char *required, Verdict *verdict, Error *error);

void print_verdict(const Verdict *verdict);
