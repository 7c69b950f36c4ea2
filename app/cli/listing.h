// Stored runs as a table or as JSON. They are read a few at a time, so a long list needs no more memory than a short
// one.
#pragma once

#include "db/store.h"
#include "views/table.h"

// As table_of_runs has it. Writes nothing if there are no runs.
Status listing_write_table(Store *store, RunIds ids, bool compact, TableFormat format, FILE *file, Error *error);

// One run with its tags and note, or an array of such, on standard output.
Status listing_print_run(Store *store, const Result *run, bool with_series, Error *error);
Status listing_print_json(Store *store, RunIds ids, bool with_series, Error *error);
