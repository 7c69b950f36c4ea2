// The host's pass over the keys for a block of planned rows, and the seeds that rows share.
#pragma once

#include "engine/kernels/host/screen_plan.h"

// Where a scan leaves the scores that reach each row's threshold: one of the two arrays is NULL.
typedef struct {
    float *scores;    // [rows, widest], from each row's first key; minus infinity for the other keys
    Rank *candidates; // [rows, capacity]; those past the capacity are only counted
    int capacity;
} ScanOutput;

// Scans for the first `count` plans, with their bounds if `bounded`, and counts candidates and survivors in them.
Status scan_rows(Screen *screen, int count, bool bounded, const ScanOutput *output, Error *error);

// Selects from one row of ScanOutput.scores into `ids` [keep], padded with -1.
void select_row(const Screen *screen, const RowPlan *plan, const float *scores, int keep, ThreadScratch *scratch,
                int32_t *ids);

// Scores up to ROW_BLOCK rows in full and writes the best `keep` keys of each. Overwrites the screen's plans.
Status select_in_full(Screen *screen, const int *rows, int count, int keep, int32_t *ids, Error *error);

// The end of the run of rows from `first` that can share seeds: those that see keys which the first one sees. If
// the screening shares none, all the rows are one run.
int seed_run_end(const Screen *screen, int first);

// Sets the screen's seeds for such a run, in memory of `arena`, if the screening needs them.
Status find_seeds(Screen *screen, int first, int end, Arena *arena, Error *error);
