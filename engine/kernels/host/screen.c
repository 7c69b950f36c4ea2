// The indexer's exact top-k on the host. Screening finds it without scoring every key in full. For a block of rows at a
// time, it goes through these stages:
//
//     1. Threshold. Score a few keys, to find a score that at least top_k keys should reach.
//     2. Bound. Drop each key whose cheap upper bound is below the threshold. The others are the survivors.
//     3. Rescore. Score the survivors in full. Those that reach the threshold are the candidates.
//     4. Select. Take the best top_k candidates.
//     5. Recover. Score a row again in full if it had too few candidates, or more than could be stored.
#include "engine/kernels/host/screen.h"

#include <omp.h>

#include "engine/base/numbers.h"
#include "engine/kernels/host/screen_scan.h"

enum { FORECAST_ROWS = 16, FORECAST_KEYS = 1024 };

static ThreadScratch *own_scratch(const Screen *screen) {
    return &screen->thread_scratch[omp_get_thread_num()];
}

Status host_select_full(Backend *backend, const IndexerChunk *chunk, int32_t *ids, Error *error) {
    SCOPED_SCREEN(screen);
    TRY(screen_open(&screen, backend, chunk, NULL, error));
    for (int first = 0; first < chunk->rows; first += ROW_BLOCK) {
        int rows[ROW_BLOCK];
        for (int i = 0; i < ROW_BLOCK; i++) rows[i] = first + i;
        const int count = MIN(ROW_BLOCK, chunk->rows - first);
        TRY(select_in_full(&screen, rows, count, chunk->top_k, ids + (size_t)first * chunk->top_k, error));
        host_mark(backend, "select");
    }
    return STATUS_OK;
}

// A row is redone if its candidates overflowed their array, or if too few keys reached its threshold.
static bool needs_recovery(const Screen *screen, const RowPlan *plan, const ScanOutput *output) {
    return (output->candidates && plan->candidates > output->capacity) ||
           plan->candidates < MIN(screen->chunk->top_k, plan->end - plan->first);
}

static void select_candidates(const Screen *screen, int slot, const ScanOutput *output, int32_t *ids) {
    const RowPlan *plan = &screen->plans[slot];
    const int top_k = screen->chunk->top_k;
    if (output->scores) {
        select_row(screen, plan, output->scores + (size_t)slot * screen->widest, top_k, own_scratch(screen), ids);
        return;
    }
    Rank *ranks = output->candidates + (size_t)slot * output->capacity;
    ranks_keep_best(ranks, (int)plan->candidates, top_k);
    for (int i = 0; i < top_k; i++) ids[i] = i < plan->candidates ? rank_key(ranks[i]) : -1;
}

static void report_row(const Screen *screen, const RowPlan *plan, bool recovered, ScreenReport *report) {
    const int64_t pairs = plan->end - plan->first - plan->seeds, survivors = plan->survivors - plan->seeds_through;
    report->pairs += pairs;
    report->survivors += survivors;
    report->peak_candidates = MAX(report->peak_candidates, (int)plan->candidates);
    report->recoveries += recovered;
    report->projected_rows += screen->bounded && plan->bound.projected > 0;
    if (report->thresholds) report->thresholds[plan->row] = plan->threshold;
    if (report->row_survival) report->row_survival[plan->row] = pairs > 0 ? (float)survivors / (float)pairs : 1;
}

static Status open_output(Screen *screen, int count, ScanOutput *output, size_t *size, Error *error) {
    const bool dense = screen->screening->dense_writeback;
    const int capacity = MIN(screen->screening->capacity, screen->widest);
    *size = count * (dense ? screen->widest * sizeof(float) : capacity * sizeof(Rank));
    void *memory = host_scratch(screen->backend, SCRATCH_SCORES, *size, error);
    *output = dense ? (ScanOutput){.scores = memory} : (ScanOutput){.candidates = memory, .capacity = capacity};
    return memory ? STATUS_OK : STATUS_BAD_INPUT;
}

static Status screen_block(Screen *screen, int first, int count, int32_t *ids, ScreenReport *report, Error *error) {
    const size_t top_k = (size_t)screen->chunk->top_k;
#pragma omp parallel for schedule(dynamic) if (count > 1)
    for (int i = 0; i < count; i++) plan_screened(screen, first + i, own_scratch(screen), &screen->plans[i]);
    host_mark(screen->backend, "threshold");

    ScanOutput output;
    size_t size = 0;
    TRY(open_output(screen, count, &output, &size, error));
    TRY(scan_rows(screen, count, screen->bounded, &output, error));
    host_mark(screen->backend, "scan");

    bool failed[ROW_BLOCK];
#pragma omp parallel for schedule(dynamic) if (count > 1)
    for (int i = 0; i < count; i++) {
        failed[i] = needs_recovery(screen, &screen->plans[i], &output);
        if (!failed[i]) select_candidates(screen, i, &output, ids + (first + i) * top_k);
    }
    host_mark(screen->backend, "select");

    for (int i = 0; report && i < count; i++) report_row(screen, &screen->plans[i], failed[i], report);
    if (report) report->workspace = MAX(report->workspace, size + screen->arena.bytes);
    for (int row = first; row < first + count; row++) {
        if (!failed[row - first]) continue;
        TRY(select_in_full(screen, &row, 1, (int)top_k, ids + row * top_k, error));
        host_mark(screen->backend, "recover");
    }
    return STATUS_OK;
}

Status host_select_screened(Backend *backend, const IndexerChunk *chunk, const Screening *screening, int32_t *ids,
                            ScreenReport *report, Error *error) {
    SCOPED_SCREEN(screen);
    TRY(screen_open(&screen, backend, chunk, screening, error));
    screen.reporting = report != NULL;
    if (report) *report = (ScreenReport){.thresholds = report->thresholds, .row_survival = report->row_survival};
    screen_measure_keys(&screen, 1);
    for (int first = 0, end = 0; first < chunk->rows; first = end) {
        SCOPED_ARENA(seeds);
        end = seed_run_end(&screen, first);
        TRY(find_seeds(&screen, first, end, &seeds, error));
        for (int row = first; row < end; row += ROW_BLOCK)
            TRY(screen_block(&screen, row, MIN(ROW_BLOCK, end - row), ids, report, error));
    }
    return STATUS_OK;
}

// Estimates the time as a multiple of that of fused full scoring. The scorer evaluates a bound's rows eight at a time,
// and each survivor is scored again with all the heads.
double host_cost(Backend *backend, const IndexerChunk *chunk, const Screening *screening, ScreenForecast forecast) {
    (void)backend;
    if (screening->threshold == THRESHOLD_NONE) return 1.1; // all scores are written out and ranked
    if (screening->retained >= chunk->heads) return 1;
    const int rows = ROUND_UP(screening->retained + MOST_AUXILIARY_ROWS, 8), heads = ROUND_UP(chunk->heads, 8);
    const double measuring_keys = 1.0 / (chunk->decode ? 1 : chunk->rows), evaluating_bounds = 0.1;
    return (double)rows / heads + 1.1 * forecast.survival + measuring_keys + evaluating_bounds;
}

// Whatever the screening's rule, the thresholds come from samples: finding seeds would cost more than the forecast.
Status host_forecast(Backend *backend, const IndexerChunk *chunk, const Screening *screening, ScreenForecast *forecast,
                     Error *error) {
    *forecast = (ScreenForecast){.survival = 1};
    if (screening->retained >= chunk->heads) return STATUS_OK;
    Screening sampled = *screening;
    sampled.threshold = THRESHOLD_SAMPLE;
    SCOPED_SCREEN(screen);
    TRY(screen_open(&screen, backend, chunk, &sampled, error));
    const int rows = MIN(FORECAST_ROWS, chunk->rows), stride = (screen.widest / FORECAST_KEYS) | 1;
    screen_measure_keys(&screen, stride);
    int64_t pairs = 0, survivors = 0;
#pragma omp parallel for schedule(dynamic) reduction(+ : pairs, survivors)
    for (int i = 0; i < rows; i++) {
        ThreadScratch *scratch = own_scratch(&screen);
        RowPlan *plan = &screen.plans[i];
        plan_screened(&screen, (int)((2 * i + 1) * (int64_t)chunk->rows / (2 * rows)), scratch, plan);
        int count = 0;
        for (int key = ROUND_UP(plan->first, stride); key < plan->end; key += stride) scratch->keys[count++] = key;
        pairs += count;
        survivors += count_survivors(&screen, plan, scratch->keys, count, scratch);
    }
    if (pairs > 0) forecast->survival = (double)survivors / (double)pairs;
    return progress_report(backend->progress, STAGE_PLAN, 0, error);
}

static void inspect_row(const Screen *screen, float *scores, float *bounds) {
    const RowPlan *plan = &screen->plans[0];
#pragma omp parallel for
    for (int start = plan->first; start < plan->end; start += KEY_TILE) {
        const int count = MIN(KEY_TILE, plan->end - start);
        int32_t keys[KEY_TILE];
        ThreadScratch *scratch = own_scratch(screen);
        for (int i = 0; i < count; i++) keys[i] = start + i;
        gather_keys(screen, keys, count, scratch);
        score_tile(screen, plan, scratch->tile, screen->places, keys, count, scores + start);
        if (bounds && screen->bounded)
            bound_tile(screen, plan, scratch->tile, screen->places, keys, count, bounds + start);
        if (bounds && !screen->bounded) memcpy(bounds + start, scores + start, count * sizeof *bounds);
    }
}

Status host_inspect_rows(Backend *backend, const IndexerChunk *chunk, const Screening *screening, int first_row,
                         int row_count, float *scores, float *bounds, Error *error) {
    SCOPED_SCREEN(screen);
    TRY(screen_open(&screen, backend, chunk, screening, error));
    screen_measure_keys(&screen, 1);
    const int end_row = first_row + row_count;
    for (int first = 0, end = 0; first < end_row; first = end) {
        SCOPED_ARENA(seeds);
        end = seed_run_end(&screen, first);
        if (screen.bounded && end > first_row) TRY(find_seeds(&screen, first, end, &seeds, error));
        for (int row = MAX(first, first_row); row < MIN(end, end_row); row++) {
            const size_t place = (size_t)(row - first_row) * chunk->keys;
            (screen.bounded ? plan_screened : plan_full)(&screen, row, &screen.thread_scratch[0], &screen.plans[0]);
            inspect_row(&screen, scores + place, bounds ? bounds + place : NULL);
        }
    }
    return STATUS_OK;
}
