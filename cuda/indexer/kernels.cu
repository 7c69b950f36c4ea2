// The entries of CUDA_INDEXER; engine/kernels/indexer.h describes them.
#include "cuda/indexer/ascending.cuh"
#include "cuda/indexer/screener.cuh"
#include "cuda/indexer/workspace.cuh"
#include "cuda/timing.cuh"

Scorer choose_scorer(const Cuda &cuda, const IndexerChunk &chunk) {
    if (!cuda.hopper || chunk.type != DTYPE_E4M3 || chunk.dim != HOPPER_DIM || chunk.heads > HOPPER_HEADS)
        return portable_scorer(chunk.type, chunk.dim);
    const auto score_width = [](int heads) { return ROUND_UP(heads, 32); };
    return {DTYPE_E4M3, true, score_width, hopper_bound_width, hopper_scan, hopper_rescore, hopper_score_requests};
}

static Status sort_ids(Cuda &cuda, const IndexerChunk &chunk, int32_t *ids, Error *error) {
    if (chunk.top_k <= SORTED_AS_SELECTED) return STATUS_OK;
    TRY(sort_lists(cuda, chunk, ids, error));
    return mark_stage(cuda, "sort", error);
}

static Status select_full(Backend *backend, const IndexerChunk *chunk, int32_t *ids, Error *error) {
    Cuda &cuda = cuda_of(backend);
    if (decode_fits(*chunk)) {
        TRY(select_decoding(cuda, *chunk, nullptr, ids, nullptr, error));
    } else {
        FullScoring full(cuda, *chunk);
        TRY(full.prepare(error));
        TRY(full.select({chunk->rows, 0, 1}, ids, true, error));
    }
    return sort_ids(cuda, *chunk, ids, error);
}

static Status select_screened(Backend *backend, const IndexerChunk *chunk, const Screening *screening, int32_t *ids,
                              ScreenReport *report, Error *error) {
    Cuda &cuda = cuda_of(backend);
    if (report) *report = {.thresholds = report->thresholds, .row_survival = report->row_survival};
    if (decode_fits(*chunk)) {
        TRY(select_decoding(cuda, *chunk, screening, ids, report, error));
    } else {
        Screener screener(cuda, *chunk, *screening);
        screener.size_slabs(chunk->rows, chunk->rows);
        TRY(screener.prepare(error));
        TRY(screener.screen(chunk->rows, 1, ids, report, error));
    }
    return sort_ids(cuda, *chunk, ids, error);
}

static size_t workspace_bytes(Backend *backend, const IndexerChunk *chunk, const Screening *screening) {
    Cuda &cuda = cuda_of(backend);
    if (decode_fits(*chunk)) return outbox_bytes(cuda) + decode_bytes(cuda, *chunk);
    if (screening->threshold == THRESHOLD_NONE) return outbox_bytes(cuda) + FullScoring(cuda, *chunk).size_batch();
    return outbox_bytes(cuda) + Screener(cuda, *chunk, *screening).size_slabs(chunk->rows, chunk->rows);
}

static Status forecast(Backend *backend, const IndexerChunk *chunk, const Screening *screening, ScreenForecast *result,
                       Error *error) {
    constexpr int TRIAL_ROWS = 128;
    *result = {1, 0, 0};
    if (decode_fits(*chunk)) return STATUS_OK;
    const int rows = std::min(chunk->rows, TRIAL_ROWS);
    Screener screener(cuda_of(backend), *chunk, *screening);
    screener.size_slabs(rows, screening->threshold == THRESHOLD_SEEDS ? rows : 1); // seeds come from rows in full
    TRY(screener.prepare(error));
    ScreenReport report = {};
    TRY(screener.screen(rows, chunk->rows / rows, nullptr, &report, error));
    if (report.pairs > 0) result->survival = double(report.survivors) / double(report.pairs);
    result->redone = double(report.recoveries) / rows;
    result->projected = double(report.projected_rows) / rows;
    return STATUS_OK;
}

static double cost(Backend *backend, const IndexerChunk *chunk, const Screening *screening, ScreenForecast forecast) {
    return estimate_microseconds(cuda_of(backend), *chunk, *screening, forecast);
}

static Status download_scores(Cuda &cuda, const IndexerChunk &chunk, int first_row, int count, float *host,
                              Error *error) {
    FullScoring full(cuda, chunk);
    TRY(full.prepare(error));
    for (int first = 0; first < count; first += full.batch_rows) {
        RowSet rows = {};
        TRY(stage_rows(cuda, full.scorer, chunk, {std::min(full.batch_rows, count - first), first_row + first, 1},
                       full.buffer, rows, error));
        TRY(full.download_scan({rows, full.keys, SCORE}, host + size_t(first) * chunk.keys, error));
    }
    return STATUS_OK;
}

static Status inspect_rows(Backend *backend, const IndexerChunk *chunk, const Screening *screening, int first_row,
                           int row_count, float *scores, float *bounds, Error *error) {
    TRY(download_scores(cuda_of(backend), *chunk, first_row, row_count, scores, error));
    if (!bounds) return STATUS_OK;
    Screener screener(cuda_of(backend), *chunk, *screening);
    screener.size_slabs(row_count, row_count);
    TRY(screener.prepare(error));
    return screener.download_bounds(first_row, row_count, bounds, error);
}

static constexpr IndexerKernels list_kernels() noexcept {
    IndexerKernels kernels = {};
    kernels.select_full = select_full;
    kernels.select_screened = select_screened;
    kernels.forecast = forecast;
    kernels.cost = cost;
    kernels.workspace_bytes = workspace_bytes;
    kernels.inspect_rows = inspect_rows;
    kernels.fastest_form = FORM_ABS;
    kernels.decodes_without_bound = true;
    return kernels;
}

const IndexerKernels CUDA_INDEXER = list_kernels();
