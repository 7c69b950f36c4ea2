#include "engine/replay/indexer.h"

#include <string.h>

#include "engine/base/bitmap.h"
#include "engine/base/clock.h"
#include "engine/base/numbers.h"
#include "engine/base/rank.h"
#include "engine/replay/indexer_check.h"
#include "engine/replay/indexer_time.h"

enum { ROW_POINTS = 128 };

typedef struct {
    Screening screening;
    Settings choices;
    double microseconds;
} CachedPlan;

// Host, over all steps.
typedef struct {
    int32_t *ids;                     // [steps, rows, top_k]
    float *thresholds, *row_survival; // [steps, rows]
    ScreenReport total;
} Selection;

typedef struct {
    Selection full;
    CheckedRows checked;
} Truth;

// A row that was redone had every pair scored in full. The report does not say which rows those were, so each is
// counted as an average row.
static void add_report(ScreenReport *total, const ScreenReport *step, int rows) {
    const double redone = MIN(step->recoveries, rows) / (double)rows;
    total->pairs += step->pairs;
    total->survivors += step->survivors + (int64_t)(redone * (double)(step->pairs - step->survivors));
    total->recoveries += step->recoveries;
    total->projected_rows += step->projected_rows;
    total->peak_candidates = MAX(total->peak_candidates, step->peak_candidates);
    total->workspace = MAX(total->workspace, step->workspace);
}

static Status select_all_steps(const Selector *selector, Arena *arena, Selection *selection, Error *error) {
    SCOPED_ARENA(scratch);
    Backend *backend = selector->run->backend;
    const Batch *batch = selector->batch;
    const size_t rows = (size_t)batch->placed.rows, size = rows * selector->top_k;
    int32_t *ids[] = {BACKEND_NEW(backend, &scratch, int32_t, size),
                      BACKEND_NEW(backend, &scratch, int32_t, batch->placed.decode ? size : 1)};
    *selection = (Selection){
        .ids = ARENA_NEW(arena, int32_t, batch->steps * size),
        .thresholds = ARENA_NEW(arena, float, (batch->steps * rows)),
        .row_survival = ARENA_NEW(arena, float, (batch->steps * rows)),
    };
    TRY(arena_check(&scratch, error));
    TRY(arena_check(arena, error));
    const int32_t *previous = NULL;
    TRY(selector_prime(selector, 0, ids[1], &previous, error));
    for (int step = 0; step < batch->steps; previous = ids[step++ % 2]) {
        TRY(progress_report(backend->progress, STAGE_STEP, (double)step / batch->steps, error));
        const IndexerChunk chunk = batch_chunk(&batch->placed, step, selector->top_k);
        ScreenReport report = {.thresholds = selection->thresholds + step * rows,
                               .row_survival = selection->row_survival + step * rows};
        TRY(selector_run(selector, &chunk, previous, ids[step % 2], &report, error));
        add_report(&selection->total, &report, chunk.rows);
        TRY(backend->download(backend, selection->ids + step * size, ids[step % 2], size * sizeof(int32_t), error));
    }
    return backend->finish(backend, error);
}

static Status find_truth(const Selector *selector, const Truth **truth, Error *error) {
    CacheEntry *entry = NULL;
    TRY(cache_enter(selector->run->cache, selector->batch_entry, key_with_text(selector->top_k, "truth"),
                    sizeof **truth, &entry, error));
    Selector full = *selector;
    full.screening = NULL;
    Truth *found = entry->value;
    if (!entry->ready) {
        TRY(select_all_steps(&full, &entry->arena, &found->full, error));
        TRY(indexer_check_rows(full.run->backend, full.batch, full.top_k, &entry->arena, &found->checked, error));
    }
    entry->ready = true;
    *truth = found;
    return STATUS_OK;
}

static int count_keys(const int32_t *ids, int count) {
    int keys = 0;
    for (int i = 0; i < count; i++) keys += ids[i] >= 0;
    return keys;
}

static int count_differing(const int32_t *ours, const int32_t *wanted, int top_k, uint32_t *seen) {
    const int held = count_keys(ours, top_k), due = count_keys(wanted, top_k);
    return MAX(held, due) - count_common(ours, top_k, wanted, top_k, seen);
}

// Full scoring may be the very kernel that the method ran, so a checked row also has to agree with the plain scorer.
static Status count_mismatches(const Selector *selector, const int32_t *ids, const Truth *truth, Result *result,
                               Error *error) {
    SCOPED_ARENA(arena);
    uint32_t *seen = ARENA_NEW(&arena, uint32_t, bitmap_words(selector->batch->host.keys));
    TRY(arena_check(&arena, error));
    const CheckedRows *checked = &truth->checked;
    const size_t top_k = (size_t)selector->top_k;
    int64_t mismatches = 0;
    for (int row = 0, next = 0; row < selector->batch->steps * selector->batch->host.rows; row++) {
        const int32_t *ours = ids + row * top_k;
        const bool is_checked = next < checked->count && checked->rows[next] == row;
        const int from_full = count_differing(ours, truth->full.ids + row * top_k, selector->top_k, seen);
        const int from_plain =
            is_checked ? count_differing(ours, checked->ids + next++ * top_k, selector->top_k, seen) : 0;
        mismatches += MAX(from_full, from_plain);
    }
    values_set(&result->metrics, "mismatches", (double)mismatches);
    return settings_set_integer(&result->facts, "checked_rows", checked->count, error);
}

static Status report_screening(const Selector *selector, const Selection *selection, Result *result, Error *error) {
    const IndexerChunk *host = &selector->batch->host;
    const ScreenReport *total = &selection->total;
    const int rows = selector->batch->steps * host->rows;
    double visible = 0;
    for (int row = 0; row < rows; row++) visible += host->ke[row] - host->ks[row];
    Values *metrics = &result->metrics;
    if (total->pairs > 0) values_set(metrics, "survival", (double)total->survivors / (double)total->pairs);
    values_set(metrics, "recoveries", total->recoveries);
    values_set(metrics, "retained", selector->screening->retained);
    if (!selector_screens(selector)) return STATUS_OK;
    if (visible > 0) values_set(metrics, "seed_share", 1 - (double)total->pairs / visible);
    values_set(metrics, "peak_candidates", total->peak_candidates);
    values_set(metrics, "workspace", (double)total->workspace);
    if (selector->screening->retained == host->heads) return STATUS_OK;
    values_set(metrics, "projected_rows", (double)total->projected_rows / rows);
    const int stride = CEIL_DIV(rows, ROW_POINTS);
    Series *series = NULL;
    TRY(result_add_series(result, "survival_by_row", CEIL_DIV(rows, stride), false, &series, error));
    for (int i = 0; i < series->count; i++) {
        const int first = i * stride, end = MIN(first + stride, rows);
        series->x[i] = first;
        for (int row = first; row < end; row++) series->y[i] += selection->row_survival[row] / (double)(end - first);
    }
    return STATUS_OK;
}

static Status save_ids(const Selector *selector, const int32_t *ids, Saved *saved, Error *error) {
    const Batch *batch = selector->batch;
    const size_t requests = (size_t)batch->layer->batch, queries = (size_t)batch->queries;
    const size_t top_k = (size_t)selector->top_k;
    int32_t *sorted = ARENA_NEW(&saved->arena, int32_t, requests * queries * top_k);
    TRY(arena_check(&saved->arena, error));
    for (size_t row = 0; row < requests * queries; row++) {
        const size_t request = row / queries, from = batch->host.decode ? row % queries * requests + request : row;
        int32_t *to = sorted + row * top_k;
        memcpy(to, ids + from * top_k, top_k * sizeof *to);
        const int count = keys_sort(to, selector->top_k);
        for (int i = 0; i < count; i++) to[i] -= (int32_t)request * batch->layer->keys;
    }
    const int64_t shape[] = {batch->queries, selector->top_k};
    return saved_add(saved, "indices", ELEMENT_I32, sorted, batch->layer->batch, 2, shape, error);
}

static Status find_plan(const Selector *selector, const CachedPlan **plan, Error *error) {
    const LayerRun *run = selector->run;
    const uint64_t key = key_with_method(selector->top_k, run->method, run->settings, STAGE_PLAN);
    CacheEntry *entry = NULL;
    TRY(cache_enter(run->cache, selector->batch_entry, key, sizeof **plan, &entry, error));
    CachedPlan *cached = entry->value;
    if (!entry->ready) {
        const IndexerStages *stages = &run->method->indexer;
        IndexerJob job = selector_last_job(selector);
        const double start = clock_microseconds();
        if (stages->tune && stages->wants_tuning(&job)) TRY(stages->tune(&job, &job.tuning, error));
        TRY(stages->plan(&job, &cached->screening, &cached->choices, error));
        cached->microseconds = clock_microseconds() - start;
        entry->ready = true;
    }
    *plan = cached;
    return STATUS_OK;
}

static Status score_indexer(const Selector *selector, Result *result, Error *error) {
    SCOPED_ARENA(arena);
    const LayerRun *run = selector->run;
    Selection selection = {0};
    if (selector->screening) TRY(select_all_steps(selector, &arena, &selection, error));
    if (selector->screening) TRY(report_screening(selector, &selection, result, error));
    const Truth *truth = NULL;
    TRY(find_truth(selector, &truth, error));
    const int32_t *ids = selection.ids ? selection.ids : truth->full.ids;
    TRY(count_mismatches(selector, ids, truth, result, error));
    if (run->saved) TRY(save_ids(selector, ids, run->saved, error));
    if (!run->scored || !selector->screening || !run->method->indexer.diagnose) return STATUS_OK;
    const IndexerJob job = selector_last_job(selector);
    const float *thresholds = selection.thresholds + (size_t)(selector->batch->steps - 1) * job.chunk.rows;
    return run->method->indexer.diagnose(&job, selector->screening, thresholds, result, error);
}

Status run_indexer(const LayerRun *run, Result *result, Error *error) {
    Selector selector = {.run = run, .top_k = settings_int(run->settings, "top-k", 1)};
    TRY(batch_open(run, &selector.batch_entry, error));
    const Batch *batch = selector.batch = selector.batch_entry->value;
    if (run->method->indexer.plan) {
        const CachedPlan *plan = NULL;
        TRY(find_plan(&selector, &plan, error));
        selector.screening = &plan->screening;
        result->facts = plan->choices;
        if (run->timed) values_set(&result->timings, "plan_us", plan->microseconds);
    }
    TRY(settings_set_integer(&result->facts, "keys", batch->layer->keys, error));
    TRY(settings_set_integer(&result->facts, "evaluated_queries", batch->queries, error));
    values_set(&result->metrics, "survival", 1);
    values_set(&result->metrics, "recoveries", 0);
    values_set(&result->metrics, "bytes_read", batch_bytes_read(batch, batch->steps - 1));
    TRY(score_indexer(&selector, result, error));
    return run->timed ? time_indexer(&selector, result, error) : STATUS_OK;
}
