// The pass over the keys in screening (see screen.c). For each tile of keys and each row, it drops the keys whose bound
// is below the row's threshold, scores the rest in full, and stores those that reach the threshold. Full scoring is the
// same pass with no bound and no threshold.
#include "engine/kernels/host/screen_scan.h"

#include <omp.h>

#include "engine/base/numbers.h"
#include "engine/kernels/host/select.h"

enum { PAIRS_BETWEEN_POLLS = 1 << 17 }; // on each thread

// Drops the keys whose bound is below the threshold. Equality survives, and so does a bound that is not a number.
static int keep_survivors(const Screen *screen, const RowPlan *plan, const float *tile, int32_t *places, int32_t *keys,
                          int count) {
    float bounds[KEY_TILE];
    bound_tile(screen, plan, tile, places, keys, count, bounds);
    int kept = 0;
    for (int i = 0; i < count; i++) {
        places[kept] = places[i];
        keys[kept] = keys[i];
        kept += !(bounds[i] < plan->threshold);
    }
    return kept;
}

static void scan_tile_row(Screen *screen, int slot, bool bounded, const float *tile, int start,
                          const ScanOutput *output) {
    RowPlan *plan = &screen->plans[slot];
    const int first = MAX(start, plan->first), visible = MIN(start + KEY_TILE, plan->end) - first;
    if (visible <= 0) return;
    int32_t places[KEY_TILE], keys[KEY_TILE] = {0};
    float scores[KEY_TILE];
    for (int i = 0; i < visible; i++) {
        places[i] = first - start + i;
        keys[i] = first + i;
    }
    const int survivors = bounded ? keep_survivors(screen, plan, tile, places, keys, visible) : visible;
    score_tile(screen, plan, tile, places, keys, survivors, scores);
    int count = 0;
    for (int i = 0; i < survivors; i++) {
        scores[count] = scores[i];
        keys[count] = keys[i];
        count += !(scores[i] < plan->threshold);
    }
    __atomic_fetch_add(&plan->survivors, survivors, __ATOMIC_RELAXED);
    const int64_t held = __atomic_fetch_add(&plan->candidates, count, __ATOMIC_RELAXED);
    if (output->scores) {
        float *row = output->scores + (size_t)slot * screen->widest;
        for (int i = 0; count < visible && i < visible; i++) row[first - plan->first + i] = -INFINITY;
        for (int i = 0; i < count; i++) row[keys[i] - plan->first] = scores[i];
    } else if (held + count <= output->capacity) {
        Rank *to = output->candidates + (size_t)slot * output->capacity + held;
        for (int i = 0; i < count; i++) to[i] = rank_of(scores[i], keys[i]);
    }
}

// A tile of keys is widened once and then serves every row of the block from the cache.
Status scan_rows(Screen *screen, int count, bool bounded, const ScanOutput *output, Error *error) {
    const IndexerChunk *chunk = screen->chunk;
    int first = chunk->keys, end = 0;
    for (int i = 0; i < count; i++) {
        first = MIN(first, screen->plans[i].first);
        end = MAX(end, screen->plans[i].end);
    }
    const int slab = ROUND_UP(PAIRS_BETWEEN_POLLS / MAX(count, 1), KEY_TILE) * omp_get_max_threads();
    for (int from = first; from < end; from += MIN(slab, end - from)) {
        const double done = (screen->plans[0].row + count * (double)(from - first) / (end - first)) / chunk->rows;
        TRY(progress_report(screen->backend->progress, STAGE_STEP, MIN(done, 1), error));
        const int to = from + MIN(slab, end - from);
#pragma omp parallel for schedule(dynamic)
        for (int start = from; start < to; start += KEY_TILE) {
            float *tile = screen->thread_scratch[omp_get_thread_num()].tile;
            const size_t size = (size_t)MIN(KEY_TILE, to - start) * chunk->dim;
            screen->math->widen(chunk->type, chunk->k, (size_t)start * chunk->dim, size, tile);
            for (int slot = 0; slot < count; slot++) scan_tile_row(screen, slot, bounded, tile, start, output);
        }
    }
    return STATUS_OK;
}

void select_row(const Screen *screen, const RowPlan *plan, const float *scores, int keep, ThreadScratch *scratch,
                int32_t *ids) {
    const ScoreRange range = {.scores = scores, .end = plan->end - plan->first};
    const int count = select_best(screen->math, &range, keep, scratch->ranks, ids);
    for (int i = 0; i < keep; i++) ids[i] = i < count ? ids[i] + plan->first : -1;
}

Status select_in_full(Screen *screen, const int *rows, int count, int keep, int32_t *ids, Error *error) {
    const size_t widest = (size_t)screen->widest;
    const ScanOutput output = {
        .scores = host_scratch(screen->backend, SCRATCH_SCORES, count * widest * sizeof(float), error)};
    if (!output.scores) return STATUS_BAD_INPUT;
    for (int i = 0; i < count; i++) plan_full(screen, rows[i], &screen->thread_scratch[0], &screen->plans[i]);
    TRY(scan_rows(screen, count, false, &output, error));
    if (!screen->screening) host_mark(screen->backend, "score");
#pragma omp parallel for schedule(dynamic) if (count > 1)
    for (int i = 0; i < count; i++)
        select_row(screen, &screen->plans[i], output.scores + i * widest, keep,
                   &screen->thread_scratch[omp_get_thread_num()], ids + (size_t)i * keep);
    return STATUS_OK;
}
